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

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/daemonapi"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

const (
	// maxUnanswered bounds the calls of one stream that are read but not yet
	// answered. Beyond it the stream is not read, so its client slows only itself.
	maxUnanswered = 4 * daemonapi.MaxBatch
	// answersPerResponse keeps the wordiest failures under gRPC's 4 MiB.
	answersPerResponse = 256
)

// batchStream is one client's stream of batches.
type batchStream struct {
	service    *service
	stream     daemonv1.DaemonService_BatchServer
	unanswered *semaphore.Weighted
	// flush wakes the sender.
	flush chan struct{}

	mu        sync.Mutex
	answers   []*daemonv1.Answer
	decisions *daemonv1.Decisions
}

func (s *service) Batch(stream daemonv1.DaemonService_BatchServer) error {
	// The empty response tells the client that a live daemon has accepted it.
	if err := stream.Send(&daemonv1.BatchResponse{}); err != nil {
		return err
	}
	b := &batchStream{service: s, stream: stream, unanswered: semaphore.NewWeighted(maxUnanswered), flush: make(chan struct{}, 1), decisions: &daemonv1.Decisions{}}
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
		size, err := sizeOf(request)
		if err != nil {
			return err
		}
		// A stream can outlive its token.
		caller, err := b.service.guard.Authenticate(ctx, access.Use)
		if err != nil {
			return err
		}
		if err := b.unanswered.Acquire(ctx, size); err != nil {
			return err
		}
		go (&batch{Context: access.With(ctx, caller), stream: b, request: request, size: size}).work()
	}
}

func sizeOf(request *daemonv1.BatchRequest) (int64, error) {
	checks := request.GetChecks()
	count := len(checks.GetTags())
	if len(checks.GetRules()) != count || len(checks.GetKeys()) != count || len(checks.GetCosts()) != count {
		return 0, invalid("the columns of checks differ in length")
	}
	if count += len(request.GetCalls()); count > daemonapi.MaxBatch {
		return 0, invalid(fmt.Sprintf("a batch holds at most %d calls, not %d", daemonapi.MaxBatch, count))
	}
	return int64(count), nil
}

func (b *batchStream) addAnswer(answer *daemonv1.Answer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answers = append(b.answers, answer)
}

func (b *batchStream) addDecision(tag uint64, decision agent.Decision) {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := b.decisions
	d.Tags, d.Allowed = append(d.Tags, tag), append(d.Allowed, decision.Allowed)
	d.Remaining, d.RetryAfterMs = append(d.Remaining, decision.Remaining), append(d.RetryAfterMs, daemonapi.Millis(decision.RetryAfter))
}

func (b *batchStream) send() error {
	b.mu.Lock()
	answers, decisions := b.answers, b.decisions
	count := len(decisions.GetTags()) // the next batch is likely as large
	b.answers, b.decisions = nil, &daemonv1.Decisions{
		Tags: make([]uint64, 0, count), Allowed: make([]bool, 0, count), Remaining: make([]int64, 0, count), RetryAfterMs: make([]int64, 0, count),
	}
	b.mu.Unlock()
	defer b.unanswered.Release(int64(count + len(answers)))
	for chunk := range slices.Chunk(answers, answersPerResponse) {
		if err := b.stream.Send(&daemonv1.BatchResponse{Answers: chunk}); err != nil {
			return err
		}
	}
	if count == 0 {
		return nil
	}
	return b.stream.Send(&daemonv1.BatchResponse{Decisions: decisions})
}

// batch is one message's calls, and also their context. Calls that are decided
// in memory run one after another on one goroutine. A call that has to ask the
// leader gives itself away by asking its context for Done, and the calls behind
// it then move to a new goroutine, so that their asks travel together.
type batch struct {
	context.Context
	stream  *batchStream
	request *daemonv1.BatchRequest
	size    int64
	taken   atomic.Int64
}

func (b *batch) Done() <-chan struct{} {
	if b.taken.Load() < b.size {
		go b.work()
	} else {
		b.flush()
	}
	return b.Context.Done()
}

func (b *batch) work() {
	calls := b.request.GetCalls()
	for i := b.taken.Add(1) - 1; i < b.size; i = b.taken.Add(1) - 1 {
		if row := int(i) - len(calls); row >= 0 {
			b.check(b.request.GetChecks(), row)
		} else {
			b.stream.addAnswer(b.stream.service.answer(b, calls[i]))
		}
	}
	b.flush()
}

func (b *batch) check(checks *daemonv1.Checks, row int) {
	tag := checks.GetTags()[row]
	decision, err := b.stream.service.allow(b, agent.Check{Rule: checks.GetRules()[row], Key: checks.GetKeys()[row], Cost: checks.GetCosts()[row]})
	switch {
	case err != nil:
		b.stream.addAnswer(&daemonv1.Answer{Tag: tag, Failure: daemonapi.Failure(err)})
	case decision.Outage || decision.Shadowed:
		b.stream.addAnswer(&daemonv1.Answer{Tag: tag, Decision: daemonapi.Decision(decision)})
	default:
		b.stream.addDecision(tag, decision)
	}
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
