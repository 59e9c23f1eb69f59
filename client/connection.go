package client

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/ration-limiter/ration/internal/daemonapi"
	"github.com/ration-limiter/ration/internal/dial"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

const (
	// callsPerBatch keeps a batch of the largest calls under gRPC's 4 MiB.
	callsPerBatch = 100
	maxPending    = 1 << 16
	// pingAfter is gRPC's minimum. Pings find a daemon that vanishes while the
	// only calls are waits.
	pingAfter = 10 * time.Second
)

var (
	errNotSent = fmt.Errorf("%w: the connection has ended", ErrUnavailable)
	errLost    = fmt.Errorf("%w: the connection ended during the call", ErrUnavailable)
	errSilent  = fmt.Errorf("%w: it does not answer", ErrUnavailable)
)

// connection is one stream of batches. Calls queue while a batch is being sent,
// so batches grow with the load and a lone call is not delayed.
type connection struct {
	ctx     context.Context
	abandon context.CancelCauseFunc
	conn    *grpc.ClientConn
	daemon  daemonv1.DaemonServiceClient
	stream  daemonv1.DaemonService_BatchClient
	timeout time.Duration
	// silence runs while answers are owed, and abandons the connection.
	silence *time.Timer
	wake    chan struct{}

	mu      sync.Mutex
	lastTag uint64
	queue   []*daemonv1.Call
	// pending is nil once the connection has ended.
	pending map[uint64]chan *daemonv1.Answer
}

// connect returns once the daemon has accepted the stream.
func connect(ctx context.Context, address string, secured []grpc.DialOption, timeout time.Duration) (*connection, error) {
	conn, err := grpc.NewClient(dial.Target(address), append(slices.Clip(secured),
		grpc.WithStaticStreamWindowSize(daemonapi.WindowBytes),
		grpc.WithStaticConnWindowSize(daemonapi.WindowBytes),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: timeout}))...)
	if err != nil {
		return nil, err
	}
	c := &connection{
		conn: conn, daemon: daemonv1.NewDaemonServiceClient(conn), timeout: timeout,
		wake: make(chan struct{}, 1), pending: map[uint64]chan *daemonv1.Answer{},
	}
	c.ctx, c.abandon = context.WithCancelCause(ctx)
	c.silence = time.AfterFunc(timeout, func() { c.abandon(errSilent) })
	if c.stream, err = c.daemon.Batch(c.ctx); err == nil {
		_, err = c.stream.Recv()
	}
	if err != nil {
		return nil, c.end(err)
	}
	c.silence.Stop()
	return c, nil
}

// run carries calls until the connection ends, and says why it did.
func (c *connection) run() error {
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(c.send)
	for {
		response, err := c.stream.Recv()
		if err != nil {
			return c.end(err)
		}
		c.deliver(response.GetAnswers())
	}
}

// end returns the first cause of the connection's end.
func (c *connection) end(err error) error {
	c.abandon(err)
	_ = c.conn.Close() // fails only if it is closed already
	c.mu.Lock()
	defer c.mu.Unlock()
	c.silence.Stop()
	for _, answered := range c.pending {
		close(answered)
	}
	c.pending = nil
	return context.Cause(c.ctx)
}

func (c *connection) call(ctx context.Context, call *daemonv1.Call) (*daemonv1.Answer, error) {
	answered := make(chan *daemonv1.Answer, 1)
	if err := c.enqueue(call, answered); err != nil {
		return nil, err
	}
	select {
	case answer, ok := <-answered:
		if !ok {
			return nil, errLost
		}
		return answer, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *connection) enqueue(call *daemonv1.Call, answered chan *daemonv1.Answer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.pending == nil:
		return errNotSent
	case len(c.pending) >= maxPending:
		return fmt.Errorf("%w: %d calls are in flight", ErrOverloaded, maxPending)
	case len(c.pending) == 0:
		c.silence.Reset(c.timeout)
	}
	c.lastTag++
	call.Tag = c.lastTag
	c.pending[call.Tag] = answered
	if c.queue = append(c.queue, call); len(c.queue) == 1 {
		c.wake <- struct{}{} // has room: the sender takes it before it empties the queue
	}
	return nil
}

func (c *connection) send() {
	for {
		select {
		case <-c.wake:
		case <-c.ctx.Done():
			return
		}
		// Callers that the last answers woke are about to call again.
		runtime.Gosched()
		c.mu.Lock()
		calls := c.queue
		c.queue = make([]*daemonv1.Call, 0, min(len(calls), callsPerBatch))
		c.mu.Unlock()
		for batch := range slices.Chunk(calls, callsPerBatch) {
			if c.stream.Send(&daemonv1.BatchRequest{Calls: batch}) != nil {
				return // Recv says why
			}
		}
	}
}

func (c *connection) deliver(answers []*daemonv1.Answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, answer := range answers {
		if answered, owed := c.pending[answer.GetTag()]; owed {
			delete(c.pending, answer.GetTag())
			answered <- answer
		}
	}
	if len(c.pending) == 0 {
		c.silence.Stop()
	} else {
		c.silence.Reset(c.timeout)
	}
}
