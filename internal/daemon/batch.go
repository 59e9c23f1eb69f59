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
	"github.com/ration-limiter/ration/internal/base/wake"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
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
	// flush wakes the sender, for answers that come later than their batch.
	flush   wake.Signal
	ended   chan error
	sending sync.Mutex

	mu      sync.Mutex
	answers []*daemonv1.Answer
	// decisions and sent take turns to be filled.
	decisions, sent *daemonv1.Decisions
}

func (s *service) Batch(stream daemonv1.DaemonService_BatchServer) error {
	// The empty response tells the client that a live daemon has accepted it.
	if err := stream.Send(&daemonv1.BatchResponse{}); err != nil {
		return err
	}
	b := &batchStream{
		service: s, stream: stream, unanswered: semaphore.NewWeighted(maxUnanswered),
		flush: wake.New(), ended: make(chan error, 1), decisions: &daemonv1.Decisions{}, sent: &daemonv1.Decisions{},
	}
	go b.read()
	for {
		select {
		case <-b.flush:
			if err := b.send(); err != nil {
				return err
			}
		case err := <-b.ended:
			return err
		case <-s.stopping.Done():
			return errors.Join(b.send(), daemonapi.WithStatus(errStopping))
		}
	}
}

// read answers one batch after another. It leaves the stream to a new goroutine
// when a call has to wait.
func (b *batchStream) read() {
	next, err := b.receive()
	for ; err == nil; next, err = b.receive() {
		next.reads.Store(true)
		if next.work(); !next.reads.Swap(false) {
			b.flush.Send()
			return
		}
		if err = b.send(); err != nil {
			break
		}
	}
	if errors.Is(err, io.EOF) {
		// The client has said everything, and is owed every answer.
		err = b.unanswered.Acquire(b.stream.Context(), maxUnanswered)
	}
	b.ended <- err
}

func (b *batchStream) receive() (*batch, error) {
	ctx := b.stream.Context()
	request, err := b.stream.Recv()
	if err != nil {
		return nil, err
	}
	size, err := sizeOf(request)
	if err != nil {
		return nil, err
	}
	// A stream can outlive its token.
	caller, err := b.service.guard.Authenticate(ctx, access.Use)
	if err != nil {
		return nil, err
	}
	return &batch{Context: access.With(ctx, caller), stream: b, request: request, size: size}, b.unanswered.Acquire(ctx, size)
}

func sizeOf(request *daemonv1.BatchRequest) (int64, error) {
	checks := request.GetChecks()
	count := len(checks.GetTags())
	fits := func(length int) bool { return length == count || length == 1 }
	if len(checks.GetKeys()) != count || !fits(len(checks.GetRules())) || !fits(len(checks.GetCosts())) {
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
	b.sending.Lock()
	defer b.sending.Unlock()
	b.mu.Lock()
	answers, decisions := b.answers, b.decisions
	count := len(decisions.GetTags())
	b.answers, b.decisions, b.sent = nil, b.sent, decisions
	d := b.decisions
	d.Tags, d.Allowed, d.Remaining, d.RetryAfterMs = d.Tags[:0], d.Allowed[:0], d.Remaining[:0], d.RetryAfterMs[:0]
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
	// reads is set while the batch is worked on by the goroutine that reads the stream.
	reads atomic.Bool
}

func (b *batch) Done() <-chan struct{} {
	if b.reads.Swap(false) {
		go b.stream.read()
	}
	if b.taken.Load() < b.size {
		go func() {
			b.work()
			b.stream.flush.Send()
		}()
	} else {
		b.stream.flush.Send()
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
}

func (b *batch) check(checks *daemonv1.Checks, row int) {
	tag := checks.GetTags()[row]
	names, costs := checks.GetRules(), checks.GetCosts()
	check := agent.Check{Rule: names[min(row, len(names)-1)], Key: checks.GetKeys()[row], Cost: costs[min(row, len(costs)-1)]}
	decision, err := b.stream.service.allow(b, check)
	switch {
	case err != nil:
		b.stream.addAnswer(&daemonv1.Answer{Tag: tag, Failure: daemonapi.Failure(err)})
	case decision.Outage || decision.Shadowed:
		b.stream.addAnswer(&daemonv1.Answer{Tag: tag, Decision: daemonapi.Decision(decision)})
	default:
		b.stream.addDecision(tag, decision)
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
