package core

import (
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Unlimited is the Remaining of a key that has no limit. No real level reaches it.
const Unlimited = rules.MaxTokens + 1

// source is where a call's tokens come from.
type source uint8

const (
	fromServer source = iota
	fromShare
	fromAllowance
	fromView
	fromFallback
	// fromPolicy admits without a bucket: in an outage, or because there is no limit.
	fromPolicy
	// nowhere is a refusal.
	nowhere
)

// plan is what would happen to a call. Nothing is spent yet, except from an allowance.
type plan struct {
	source source
	outage bool
	// wait is when a refused call could pass.
	wait time.Duration
	// stands is how long the plan holds, if nothing is heard.
	stands time.Duration
	// repeated marks a refusal that only spares the server an ask.
	repeated bool
	receipt  receipt
}

func refuseFor(wait time.Duration) plan { return plan{source: nowhere, wait: wait, stands: wait} }

// plan chooses who pays for a cost. Without mayAsk, the outage policy stands in
// for the server. A cost of zero only looks, and needs a token to be there.
func (e *entry) plan(now time.Duration, cost int64, mayAsk bool) plan {
	looks := cost == 0
	cost = max(cost, 1)
	h := e.holding()
	switch {
	case e.unlimited():
		return plan{source: fromPolicy}
	case cost > e.limit().Burst:
		return refuseFor(tokens.Forever)
	case e.paused(now) > 0:
		return e.planPause(now, cost, mayAsk)
	case e.optimistic() && e.view.Level >= cost:
		return plan{source: fromView}
	case e.optimistic():
		return refuseFor(e.view.Until(cost, e.limit().Rate))
	case e.is(untracked) && e.lendsPermits():
		return plan{source: nowhere, wait: unknownWait}
	case h.has(cost) && h.wouldBeKept(e.server(), cost):
		return plan{source: fromShare, outage: !e.server().Leased(now)}
	}
	if !looks {
		if drawn, ok := e.planDraw(now, cost); ok {
			return drawn
		}
	}
	if !mayAsk || e.server().Lost() || e.unserved() {
		return e.planOutage(now, cost)
	}
	refill := h.until(cost)
	if h != nil && h.capped && refill < protocol.MaxBlock {
		return plan{source: nowhere, wait: refill, stands: refill, outage: e.server().Unconfirmed(), repeated: true}
	}
	if p := e.parts.Load(); p != nil && p.refusal.stands(now, cost, e.server().Terms()) {
		if repeated, ok := e.repeatRefusal(now, cost, refill); ok {
			return repeated
		}
	}
	if e.server().Shedding(now) {
		return e.planOutage(now, cost)
	}
	return plan{source: fromServer, stands: refill}
}

// planCall is plan for a call that does not wait, and so may not pass those who do.
func (e *entry) planCall(now time.Duration, cost int64) plan {
	if e.hasWaiters() {
		return plan{source: nowhere, wait: max(e.leastWait(now, max(cost, 1)), time.Millisecond), outage: e.server().Lost() || e.server().Unconfirmed()}
	}
	return e.plan(now, cost, true)
}

// take spends from a source.
func (e *entry) take(now time.Duration, cost int64, from source) {
	switch {
	case e.lendsPermits():
		e.takePermits(now, cost, from)
	case e.unlimited() || from == fromServer:
	case from == fromShare:
		h := e.holding()
		h.book.Spend(cost)
		// Callers read the clock before they get the lock, so the share may have seen a later time.
		e.addSpent(now, charge{max(now, h.refreshedAt), cost, protocol.FromShare})
	case from == fromAllowance:
		e.view.Level -= cost
	case from == fromView:
		e.addOverdraft(now, cost, now)
	default:
		e.takeInOutage(now, cost, from)
	}
}

// carryOut applies a plan that needs no server.
func (e *entry) carryOut(now time.Duration, cost int64, p plan) ration.Decision {
	if p.source == nowhere {
		e.addRefused(now, cost)
	} else {
		e.take(now, cost, p.source)
	}
	return e.decision(cost, p)
}

func (e *entry) decision(cost int64, p plan) ration.Decision {
	decision := ration.Decision{Allowed: p.source != nowhere, Outage: p.outage, Remaining: e.remaining(), Rule: e.table().name}
	if decision.Allowed {
		return decision
	}
	decision.Remaining = e.remainingAfterRefusal(cost)
	decision.RetryAfter = max(p.wait, time.Microsecond)
	if p.never() {
		decision.RetryAfter = tokens.Forever
	}
	return decision
}

// never reports whether the wait is one that has saturated, less the time since.
func (p plan) never() bool { return p.wait > tokens.Forever/2 }

func unlimitedDecision(t *Table) ration.Decision {
	return ration.Decision{Allowed: true, Remaining: Unlimited, Rule: t.name}
}
