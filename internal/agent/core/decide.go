package core

import (
	"time"

	"github.com/ration-limiter/ration"
)

// Decide decides a request in memory if it can. Otherwise the request is pending:
// it returns a Call, which the caller must Start.
func (c *Core) Decide(now time.Duration, r *Request) (ration.Decision, *Call, error) {
	if remaining, ok := r.takeAgain(); ok {
		return ration.Decision{Allowed: true, Remaining: remaining, Rule: r.Table.name}, nil, nil
	}
	e, err := r.enter(now)
	if err != nil {
		return ration.Decision{}, nil, err
	}
	if e == nil {
		return r.conclude(unlimitedDecision(r.Table)), nil, nil
	}
	defer e.mu.Unlock()
	// A look needs a token to be there, and spends nothing.
	cost := max(r.Cost, 1)
	p := e.planCall(now, r.Cost)
	e.want(now, r.Cost, p.source)
	var decision ration.Decision
	switch {
	case p.source == fromServer:
		return ration.Decision{}, newCall(r, e), nil
	case r.Cost == 0:
		decision = e.decision(cost, p)
	default:
		decision = e.carryOut(now, cost, p)
	}
	switch {
	case p.outage:
	case p.source != nowhere:
		e.issueBatch(now, cost, p.source)
	case r.Verb == Spend && r.Cost > 0:
		e.issueRefusal(now, cost, p)
	}
	return r.conclude(decision), nil, nil
}

// Pass admits a waiter that has nothing to wait for. It reports false, having
// done nothing, if the call needs Wait.
func (c *Core) Pass(now time.Duration, r *Request) (ration.Decision, bool) {
	e, _ := r.enter(now)
	if e == nil {
		return ration.Decision{}, false
	}
	defer e.mu.Unlock()
	p := e.planCall(now, r.Cost)
	if p.source != fromShare && p.source != fromView && p.source != fromAllowance {
		return ration.Decision{}, false
	}
	e.want(now, r.Cost, p.source)
	decision := e.carryOut(now, r.Cost, p)
	e.issueBatch(now, r.Cost, p.source)
	return r.conclude(decision), true
}

// Quick decides the two common calls that need the clock but not all of Decide:
// a refusal that still stands, and an optimistic key that has the tokens. It
// fills in an empty decision, except for its Rule, or else reports false.
func (c *Core) Quick(now time.Duration, f Found, cost int64, decision *ration.Decision) bool {
	if f.entry == nil {
		return false
	}
	p := f.entry.parts.Load()
	if p == nil {
		return f.entry.takeFromView(now, cost, decision)
	}
	b := p.batch.Load()
	if b == nil || !b.refusal.repeat(now, cost, decision) {
		return false
	}
	decision.Remaining = f.entry.front.beyond.Load()
	return true
}

// takeFromView locks the entry of an optimistic key about which nothing is
// unusual, and admits a call.
func (e *entry) takeFromView(now time.Duration, cost int64, decision *ration.Decision) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	t := e.table()
	usual := e.optimistic() && e.refillsSteadily() && !e.is(dropped) && e.parts.Load() == nil
	if !usual || e.rule() != t.Rule() || t.Deleted() || e.host().closing.Load() {
		return false
	}
	e.view.Advance(now, e.limit().Rate, e.limit().Burst)
	if cost <= 0 || e.view.Level < cost {
		return false
	}
	e.flags |= called
	e.addOverdraft(now, cost, now)
	t.counts.admitted.Add(1)
	decision.Allowed, decision.Remaining = true, e.remaining()
	e.issueBatch(now, cost, fromView)
	return true
}
