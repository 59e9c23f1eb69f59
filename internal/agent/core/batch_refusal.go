package core

import (
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/tokens"
)

// batchRefusal refuses calls of one cost without a lock, until a token may have come.
type batchRefusal struct {
	until, cost, retryAt atomic.Int64
	calls                atomic.Int64
}

// repeat refuses a call if the refusal stands, and fills in its wait.
func (r *batchRefusal) repeat(now time.Duration, cost int64, decision *ration.Decision) bool {
	if int64(now) >= r.until.Load() || cost != r.cost.Load() {
		return false
	}
	decision.RetryAfter = max(time.Duration(r.retryAt.Load())-now, time.Microsecond)
	r.calls.Add(1)
	return true
}

// issueRefusal follows a local refusal, and has it repeated if the key is busy.
func (e *entry) issueRefusal(now time.Duration, cost int64, p plan) {
	if p.stands <= 0 || p.never() || e.rule().Shadow || e.is(untracked) || !e.repeats.count(now) {
		return
	}
	r := &e.needBatch().refusal
	r.cost.Store(cost)
	r.retryAt.Store(int64(tokens.Add(now, p.wait)))
	e.front.beyond.Store(e.remainingAfterRefusal(cost))
	r.until.Store(int64(now + min(p.stands, e.server().Interval())))
	e.enlist(active)
}

// settleRefusals ends the refusal, and counts the calls that it turned away.
func (e *entry) settleRefusals(now time.Duration, r *batchRefusal) {
	if r.until.Load() != 0 {
		r.until.Store(0)
	}
	if r.calls.Load() == 0 {
		return
	}
	calls := r.calls.Swap(0)
	cost := min(tokens.MulDiv(calls, r.cost.Load(), 1), tokens.MaxCount)
	e.table().counts.refused.Add(calls)
	e.needParts().meter.count(now, calls, cost)
	e.addRefused(now, cost)
}
