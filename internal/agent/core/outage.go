package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// unknownWait is the wait that a refusal names when nobody can know better.
const unknownWait = time.Second

// takesUnconfirmed reports whether the key goes by a leader that cannot confirm its term.
func (e *entry) takesUnconfirmed() bool { return e.rule().OnOutage != rules.Deny && !e.lendsPermits() }

// leased reports whether the key's share is valid, if only for flagged decisions.
func (e *entry) leased(now time.Duration) bool {
	return e.server().Leased(now) || e.takesUnconfirmed() && now < e.server().AnyLeaseUntil()
}

// unserved reports whether the server, though it answers, cannot decide for the key.
func (e *entry) unserved() bool { return e.server().Unconfirmed() && !e.takesUnconfirmed() }

// planOutage applies the rule's outage policy to a call that has no token and nobody to ask.
func (e *entry) planOutage(now time.Duration, cost int64) plan {
	wait := min(unknownWait, e.holding().until(cost))
	switch policy := e.rule().OnOutage; {
	case policy == rules.Allow:
		return plan{source: fromPolicy, outage: true}
	case policy == rules.Deny:
	case e.lendsPermits():
		book := e.needHolding(now).book
		if book.Pinned()+book.Lent().Cap+cost <= e.fallback(now).limit.Cap {
			return plan{source: fromPolicy, outage: true}
		}
	default:
		var untilPaid time.Duration
		need := e.needInFallback(cost)
		e.withFallback(now, func(f *fallback) { untilPaid = f.until(need) })
		if untilPaid == 0 {
			return plan{source: fromFallback, outage: true}
		}
		wait = min(wait, untilPaid)
	}
	return plan{source: nowhere, wait: wait, stands: wait, outage: true}
}

// needInFallback returns how much the fallback must hold to admit a cost. One that is
// larger than a host's part could pass nowhere. So as many hosts as the key has room for
// may go into debt for it, and repay that before they admit more.
func (e *entry) needInFallback(cost int64) int64 {
	whole := e.limit().Burst
	if e.waitsForCalendar() {
		whole = e.leftToDivide()
	}
	if cost <= e.evenPart(whole) || cost > e.remaining() {
		return cost
	}
	if calls := max(e.leftToDivide()/cost, 1); e.evenPart(calls) == 0 {
		return cost
	}
	return 1
}

// takeInOutage spends what planOutage has admitted.
func (e *entry) takeInOutage(now time.Duration, cost int64, from source) {
	if from == fromFallback {
		e.withFallback(now, func(f *fallback) { f.charge(cost) })
	}
	// Nothing is kept for untracked keys, so that a flood of them takes no memory.
	if !e.is(untracked) {
		e.addSpent(now, charge{now, cost, protocol.Overdraft})
	}
}
