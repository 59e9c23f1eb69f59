package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/daemonapi"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// maxUnanswered bounds the calls of one stream that are read but not yet
// answered. Beyond it the stream is not read, so its client slows only itself.
const maxUnanswered = 4 * daemonapi.MaxBatch

// batchStream is one client's stream of batches.
type batchStream struct {
	service    *service
	stream     daemonv1.DaemonService_BatchServer
	unanswered *semaphore.Weighted
	// flush wakes the sender.
	flush chan struct{}

	mu      sync.Mutex
	answers []*daemonv1.Answer
}

func (s *service) Batch(stream daemonv1.DaemonService_BatchServer) error {
	// The empty response tells the client that a live daemon has accepted it.
	if err := stream.Send(&daemonv1.BatchResponse{}); err != nil {
		return err
	}
	b := &batchStream{service: s, stream: stream, unanswered: semaphore.NewWeighted(maxUnanswered), flush: make(chan struct{}, 1)}
	ended := make(chan error, 1)
	go func() { ended <- b.receive() }()
	for {
		select {
		case <-b.flush:
			if err := b.send(); err != nil {
				return err
			}
		case err := <-ended:
			return err
		case <-s.stopping.Done():
			return errors.Join(b.send(), daemonapi.WithStatus(errStopping))
		}
	}
}

func (b *batchStream) receive() error {
	ctx := b.stream.Context()
	for {
		request, err := b.stream.Recv()
		if errors.Is(err, io.EOF) {
			// The client has said everything, and is owed every answer.
			return b.unanswered.Acquire(ctx, maxUnanswered)
		} else if err != nil {
			return err
		}
		calls := request.GetCalls()
		if len(calls) > daemonapi.MaxBatch {
			return invalid(fmt.Sprintf("a batch holds at most %d calls, not %d", daemonapi.MaxBatch, len(calls)))
		}
		// A stream can outlive its token.
		caller, err := b.service.guard.Authenticate(ctx, access.Use)
		if err != nil {
			return err
		}
		if err := b.unanswered.Acquire(ctx, int64(len(calls))); err != nil {
			return err
		}
		go (&batch{Context: access.With(ctx, caller), stream: b, calls: calls}).work()
	}
}

func (b *batchStream) add(answer *daemonv1.Answer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answers = append(b.answers, answer)
}

func (b *batchStream) send() error {
	b.mu.Lock()
	answers := b.answers
	b.answers = make([]*daemonv1.Answer, 0, len(answers))
	b.mu.Unlock()
	defer b.unanswered.Release(int64(len(answers)))
	for chunk := range slices.Chunk(answers, daemonapi.MaxBatch) {
		if err := b.stream.Send(&daemonv1.BatchResponse{Answers: chunk}); err != nil {
			return err
		}
	}
	return nil
}

// batch is one message's calls, and also their context. Calls that are decided
// in memory run one after another on one goroutine. A call that has to ask the
// leader gives itself away by asking its context for Done, and the calls behind
// it then move to a new goroutine, so that their asks travel together.
type batch struct {
	context.Context
	stream *batchStream
	calls  []*daemonv1.Call
	taken  atomic.Int64
}

func (b *batch) Done() <-chan struct{} {
	if b.taken.Load() < int64(len(b.calls)) {
		go b.work()
	} else {
		b.flush()
	}
	return b.Context.Done()
}

func (b *batch) work() {
	for i := b.taken.Add(1) - 1; i < int64(len(b.calls)); i = b.taken.Add(1) - 1 {
		b.stream.add(b.stream.service.answer(b, b.calls[i]))
	}
	b.flush()
}

func (b *batch) flush() {
	select {
	case b.stream.flush <- struct{}{}:
	default:
	}
}

func (s *service) answer(ctx context.Context, call *daemonv1.Call) *daemonv1.Answer {
	answer := &daemonv1.Answer{Tag: call.GetTag()}
	var err error
	switch verb := call.GetVerb().(type) {
	case *daemonv1.Call_Check:
		answer.Decision, err = s.Check(ctx, verb.Check)
	case *daemonv1.Call_Reserve:
		answer.Decision, err = s.Reserve(ctx, verb.Reserve)
	case *daemonv1.Call_Acquire:
		if verb.Acquire.GetTimeoutMs() != 0 {
			err = invalid("a call in a batch cannot wait; use Acquire itself")
			break
		}
		answer.Decision, err = s.Acquire(ctx, verb.Acquire)
	case *daemonv1.Call_Settle:
		_, err = s.Settle(ctx, verb.Settle)
	case *daemonv1.Call_Refund:
		_, err = s.Refund(ctx, verb.Refund)
	case *daemonv1.Call_Charge:
		_, err = s.Charge(ctx, verb.Charge)
	case *daemonv1.Call_Pause:
		_, err = s.Pause(ctx, verb.Pause)
	case *daemonv1.Call_Renew:
		_, err = s.Renew(ctx, verb.Renew)
	case *daemonv1.Call_Release:
		_, err = s.Release(ctx, verb.Release)
	case *daemonv1.Call_Describe:
		answer.Limit, err = s.Describe(ctx, verb.Describe)
	default:
		err = invalid("the call has no verb that this daemon knows")
	}
	if err != nil {
		answer.Failure = daemonapi.Failure(err)
	}
	return answer
}
