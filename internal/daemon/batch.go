package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/ration-limiter/ration"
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

// read begins one batch after another, and sends what is decided at once.
func (b *batchStream) read() {
	var err error
	for err == nil {
		if err = b.beginBatch(); err == nil {
			err = b.send()
		}
	}
	if errors.Is(err, io.EOF) {
		// The client has said everything, and is owed every answer.
		b.unanswered.Release(daemonapi.MaxBatch)
		err = b.unanswered.Acquire(b.stream.Context(), maxUnanswered)
	}
	b.ended <- err
}

func (b *batchStream) beginBatch() error {
	// Room is found first, so that a batch which has been read is served even if its client has gone.
	if err := b.unanswered.Acquire(b.stream.Context(), daemonapi.MaxBatch); err != nil {
		return err
	}
	request, err := b.stream.Recv()
	if err != nil {
		return err
	}
	size, err := sizeOf(request)
	if err != nil {
		return err
	}
	// A stream can outlive its token.
	caller, err := b.service.guard.Authenticate(b.stream.Context(), access.Use)
	if err != nil {
		return err
	}
	ctx := access.With(b.stream.Context(), caller)
	b.unanswered.Release(daemonapi.MaxBatch - size)
	// Before the first rules even beginning a call may block.
	ready := b.service.agent.Core.Rules() != nil
	for _, call := range request.GetCalls() {
		if ready {
			b.call(ctx, call)
		} else {
			b.later(func() { b.call(ctx, call) })
		}
	}
	checks := request.GetChecks()
	for row := range checks.GetTags() {
		if ready {
			b.check(ctx, checks, row)
		} else {
			b.later(func() { b.check(ctx, checks, row) })
		}
	}
	return nil
}

// later does what may block on a goroutine of its own, so that it holds up no other call.
func (b *batchStream) later(answer func()) {
	go func() {
		answer()
		b.flush.Send()
	}()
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

func (b *batchStream) addAnswer(answer *daemonv1.Answer, err error) {
	if err != nil {
		answer.Failure = daemonapi.Failure(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answers = append(b.answers, answer)
}

func (b *batchStream) addDecision(tag uint64, decision ration.Decision) {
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

// check answers one row of the columns of checks.
func (b *batchStream) check(ctx context.Context, checks *daemonv1.Checks, row int) {
	tag := checks.GetTags()[row]
	names, costs := checks.GetRules(), checks.GetCosts()
	check := ration.Check{Rule: names[min(row, len(names)-1)], Key: checks.GetKeys()[row], Cost: costs[min(row, len(costs)-1)]}
	call := b.service.beginAllow(ctx, check)
	pending := call.pending
	if pending == nil {
		b.answerCheck(tag, call.decision, call.err)
		return
	}
	b.later(func() {
		decision, err := pending.Await(ctx)
		b.answerCheck(tag, decision, err)
	})
}

// answerCheck uses the columns of decisions unless there is more to say than they hold.
func (b *batchStream) answerCheck(tag uint64, decision ration.Decision, err error) {
	switch {
	case err != nil:
		b.addAnswer(&daemonv1.Answer{Tag: tag}, err)
	case decision.Outage || decision.Shadowed:
		b.addAnswer(&daemonv1.Answer{Tag: tag, Decision: daemonapi.Decision(decision)}, nil)
	default:
		b.addDecision(tag, decision)
	}
}

// decide answers a call for a decision, now or when it is no longer pending.
func (b *batchStream) decide(ctx context.Context, tag uint64, call begun) {
	if call.pending == nil {
		b.finish(ctx, tag, call)
	} else {
		b.later(func() { b.finish(ctx, tag, call) })
	}
}

func (b *batchStream) finish(ctx context.Context, tag uint64, call begun) {
	decision, err := call.finish(ctx)
	b.addAnswer(&daemonv1.Answer{Tag: tag, Decision: decision}, err)
}

func (b *batchStream) call(ctx context.Context, call *daemonv1.Call) {
	switch verb := call.GetVerb().(type) {
	case *daemonv1.Call_Check:
		b.decide(ctx, call.GetTag(), b.service.beginCheck(ctx, verb.Check))
	case *daemonv1.Call_Reserve:
		b.decide(ctx, call.GetTag(), b.service.beginReserve(ctx, verb.Reserve))
	case *daemonv1.Call_Acquire:
		b.decide(ctx, call.GetTag(), b.service.beginAcquire(ctx, verb.Acquire))
	default:
		id := cmp.Or(call.GetSettle().GetId(), call.GetRenew().GetId(), call.GetRelease().GetId())
		if id == "" || b.service.holds.knows(parseID(id)) && call.GetRenew().GetTtlMs() == 0 {
			b.addAnswer(b.service.answer(ctx, call))
		} else {
			b.later(func() { b.addAnswer(b.service.answer(ctx, call)) })
		}
	}
}

// answer serves the verbs that give no decision. They ask the leader only about an id that is not this
// daemon's, or a new ttl.
func (s *service) answer(ctx context.Context, call *daemonv1.Call) (answer *daemonv1.Answer, err error) {
	answer = &daemonv1.Answer{Tag: call.GetTag()}
	switch verb := call.GetVerb().(type) {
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
	return answer, err
}
