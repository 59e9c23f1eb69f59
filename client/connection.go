package client

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/base/dial"
	"github.com/ration-limiter/ration/internal/base/gather"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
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

// request is a call, or else a single check, which travels more cheaply.
type request struct {
	call  *daemonv1.Call
	check ration.Check
}

// reply is an answer, or else a single check's decision without its rule.
type reply struct {
	answer   *daemonv1.Answer
	decision ration.Decision
	lost     bool
}

var replyChannels = sync.Pool{New: func() any { return make(chan reply, 1) }}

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
	gate    *gather.Gate

	mu      sync.Mutex
	lastTag uint64
	queue   []*daemonv1.BatchRequest
	// spare is a batch that has been sent, whose room is used again.
	spare *daemonv1.BatchRequest
	// pending is nil once the connection has ended. A call whose caller has gone
	// has no channel.
	pending map[uint64]chan reply
}

// connect returns once the daemon has accepted the stream.
func connect(ctx context.Context, address string, secured []grpc.DialOption, timeout time.Duration) (*connection, error) {
	conn, err := dial.NewClient(address, append(slices.Clip(secured),
		grpc.WithStaticStreamWindowSize(daemonapi.WindowBytes),
		grpc.WithStaticConnWindowSize(daemonapi.WindowBytes),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: timeout}))...)
	if err != nil {
		return nil, err
	}
	c := &connection{
		conn: conn, daemon: daemonv1.NewDaemonServiceClient(conn), timeout: timeout,
		gate: gather.New(), pending: map[uint64]chan reply{},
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
		c.deliver(response)
	}
}

// end returns the first cause of the connection's end.
func (c *connection) end(err error) error {
	c.abandon(err)
	_ = c.conn.Close() // fails only if it is closed already
	c.mu.Lock()
	defer c.mu.Unlock()
	c.silence.Stop()
	for tag := range c.pending {
		c.hand(tag, reply{lost: true})
	}
	c.pending = nil
	return context.Cause(c.ctx)
}

func (c *connection) exchange(ctx context.Context, r request) (reply, error) {
	answered := replyChannels.Get().(chan reply)
	defer replyChannels.Put(answered)
	tag, err := c.enqueue(r, answered)
	if err != nil {
		return reply{}, err
	}
	var got reply
	if done := ctx.Done(); done == nil {
		got = <-answered // much cheaper than a select
	} else {
		select {
		case got = <-answered:
		case <-done:
			if c.leave(tag) {
				return reply{}, ctx.Err()
			}
			got = <-answered
		}
	}
	c.gate.Release()
	if got.lost {
		return reply{}, errLost
	}
	return got, nil
}

// leave gives up a call. It reports false if the reply has come already.
func (c *connection) leave(tag uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, owed := c.pending[tag]
	if owed {
		c.pending[tag] = nil
	}
	return owed
}

func (c *connection) enqueue(r request, answered chan reply) (tag uint64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.pending == nil:
		return 0, errNotSent
	case len(c.pending) >= maxPending:
		return 0, fmt.Errorf("%w: %d calls are in flight", ErrOverloaded, maxPending)
	case len(c.pending) == 0:
		c.silence.Reset(c.timeout)
	}
	c.lastTag++
	c.pending[c.lastTag] = answered
	if batch := c.openBatch(); r.call != nil {
		batch.Calls = append(batch.Calls, &daemonv1.Call{Tag: c.lastTag, Verb: r.call.GetVerb()})
	} else {
		checks := batch.GetChecks()
		checks.Tags, checks.Costs = append(checks.Tags, c.lastTag), append(checks.Costs, r.check.Cost)
		checks.Rules, checks.Keys = append(checks.Rules, r.check.Rule), append(checks.Keys, r.check.Key)
	}
	return c.lastTag, nil
}

// openBatch returns a queued batch that has room.
func (c *connection) openBatch() *daemonv1.BatchRequest {
	if len(c.queue) == 0 {
		c.gate.Want()
	} else if last := c.queue[len(c.queue)-1]; size(last) < callsPerBatch {
		return last
	}
	batch := c.spare
	if c.spare = nil; batch == nil {
		batch = &daemonv1.BatchRequest{Checks: &daemonv1.Checks{}}
	}
	checks := batch.GetChecks()
	batch.Calls, checks.Tags, checks.Rules, checks.Keys, checks.Costs = nil, checks.Tags[:0], checks.Rules[:0], checks.Keys[:0], checks.Costs[:0]
	c.queue = append(c.queue, batch)
	return batch
}

func size(batch *daemonv1.BatchRequest) int {
	return len(batch.GetCalls()) + len(batch.GetChecks().GetTags())
}

func (c *connection) send() {
	var sent *daemonv1.BatchRequest
	for c.gate.Wait(c.ctx.Done()) {
		c.mu.Lock()
		batches := c.queue
		c.queue, c.spare, sent = nil, sent, nil
		c.mu.Unlock()
		for _, sent = range batches {
			checks := sent.GetChecks()
			checks.Rules, checks.Costs = abridge(checks.Rules), abridge(checks.Costs)
			if c.stream.Send(sent) != nil {
				return // Recv says why
			}
		}
	}
}

// abridge leaves one value of a column in which all are the same.
func abridge[T comparable](column []T) []T {
	if slices.ContainsFunc(column, func(value T) bool { return value != column[0] }) {
		return column
	}
	return column[:min(len(column), 1)]
}

func (c *connection) deliver(response *daemonv1.BatchResponse) {
	c.gate.Hold()
	defer c.gate.Release()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, answer := range response.GetAnswers() {
		c.hand(answer.GetTag(), reply{answer: answer})
	}
	d := response.GetDecisions()
	for i := range min(len(d.GetTags()), len(d.GetAllowed()), len(d.GetRemaining()), len(d.GetRetryAfterMs())) {
		c.hand(d.Tags[i], reply{decision: ration.Decision{Allowed: d.Allowed[i], Remaining: d.Remaining[i], RetryAfter: daemonapi.Duration(d.RetryAfterMs[i])}})
	}
	if len(c.pending) == 0 {
		c.silence.Stop()
	} else {
		c.silence.Reset(c.timeout)
	}
}

func (c *connection) hand(tag uint64, got reply) {
	answered := c.pending[tag]
	if delete(c.pending, tag); answered != nil {
		c.gate.Hold()
		answered <- got
	}
}
