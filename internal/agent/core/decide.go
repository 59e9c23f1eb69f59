package core

import (
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Outcome is a decision.
type Outcome = ration.Decision

// source is where a call's tokens come from.
type source uint8

const (
	fromLeader source = iota
	fromShare
	fromView
	fromFallback
	// fromNothing admits without a bucket: in an outage, or because there is no limit.
	fromNothing
	refused
)

// plan is what would happen to a call, before anything is spent.
type plan struct {
	source source
	outage bool
	// wait is when a refused call could pass, and stands how long the refusal holds.
	wait, stands time.Duration
}

// plan looks at a locked entry. Without mayAsk, the outage policy stands in for
// the leader.
func (c *Core) plan(now time.Duration, e *entry, cost int64, mayAsk bool) plan {
	limit, d := e.policy.limit, e.detail.Load()
	switch {
	case limit.Kind == rules.Unlimited:
		return plan{source: fromNothing}
	case cost > limit.Burst:
		return plan{source: refused, wait: tokens.Forever, stands: tokens.Forever}
	case e.paused(now):
		return plan{source: refused, wait: d.pausedUntil - now, stands: d.pausedUntil - now}
	case e.optimistic() && e.view.Level >= cost:
		return plan{source: fromView}
	case e.optimistic():
		wait := e.view.Until(cost, limit.Rate)
		return plan{source: refused, wait: wait, stands: wait}
	case e.is(loose) && e.permits():
		return plan{source: refused, wait: outageRetry}
	}
	refill := tokens.Forever
	h := e.holding()
	if h != nil {
		if h.Reserve.Level >= cost {
			return plan{source: fromShare}
		}
		refill = h.Until(cost)
	}
	switch {
	case !mayAsk || c.lost.Load():
		return c.planOutage(now, e, cost)
	case h != nil && h.capped && refill < protocol.MaxBlock:
		return plan{source: refused, wait: refill, stands: refill}
	case d != nil && now < d.blockUntil && cost >= d.blockCost && d.blockEra == c.era.Load():
		wait := d.retryAt - now
		if limit.Kind == rules.Bucket && limit.Rate.Tokens > 0 && cost > d.blockCost {
			wait = max(wait, e.view.Until(cost, limit.Rate))
		}
		return plan{source: refused, wait: min(wait, refill), stands: min(d.blockUntil-now, refill)}
	case int64(now) < c.shedUntil.Load():
		return c.planOutage(now, e, cost)
	}
	return plan{source: fromLeader, stands: refill}
}

// planCall is plan for a call that does not queue, and so may not pass those who do.
func (c *Core) planCall(now time.Duration, e *entry, cost int64) plan {
	if d := e.detail.Load(); d != nil && d.queue.total() > 0 {
		return plan{source: refused, wait: max(c.leastWait(now, e, cost), time.Millisecond)}
	}
	return c.plan(now, e, cost, true)
}

// take spends according to a plan.
func (c *Core) take(now time.Duration, e *entry, cost int64, from source) {
	switch {
	case e.permits():
		h := c.hold(now, e)
		h.Pinned += cost
		h.peak, h.usedAt = max(h.peak, h.Pinned), now
		h.Credit(0)
		if e.view.Level -= cost; from != fromLeader {
			accumulate(&e.more().tally.spent, cost)
		}
		c.note(now, e)
		return
	case e.policy.limit.Kind == rules.Unlimited || from == fromLeader:
		return
	case from == fromShare:
		e.holding().Reserve.Level -= cost
		c.noteSpend(max(now, e.holding().Reserve.At()), e, cost)
	case e.is(loose):
		// Nothing is kept for these keys, so that a flood of them takes no memory.
		e.policy.table.withHashed(now, e, func(stand *entry) { c.fallbackOf(now, stand).bucket.Level -= cost })
		return
	case from == fromFallback:
		e.more().fallback.bucket.Level -= cost
	}
	c.count(now, e, cost, from)
}

// count notes spent tokens for the next report.
func (c *Core) count(now time.Duration, e *entry, tokens int64, from source) {
	if from == fromShare {
		d := e.more()
		accumulate(&d.tally.spent, tokens)
		d.held.usedAt = now
	} else {
		accumulate(&e.overdraft, tokens)
	}
	if e.view.Level -= tokens; from != fromView {
		e.view.Level = max(e.view.Level, min(e.view.Level+tokens, 0))
	}
	c.note(now, e)
}

func accumulate(count *int64, tokens int64) { *count = min(*count+tokens, protocol.MaxCount) }

// meters reports whether a call counts as this agent's own demand. Processes that
// hold shares report theirs.
func (e *entry) meters(relayed bool) bool {
	return !relayed || e.holding() == nil || !e.holding().Shared()
}

// want meters a call, whatever becomes of it.
func (e *entry) want(now time.Duration, cost int64) {
	if !e.optimistic() {
		e.more().meter.count(now, 1, cost)
	}
}

func (c *Core) noteRefused(now time.Duration, e *entry, cost int64) {
	if e.is(loose) {
		return
	}
	d := e.more()
	accumulate(&d.tally.refused, cost)
	if d.held != nil {
		d.held.refusedAt, d.held.usedAt = now, now
	}
	// Without a share, the count goes with the next ask or before the entry is dropped.
	if e.optimistic() || d.held != nil && d.held.Limit.Rate > 0 {
		c.note(now, e)
	}
}

// carryOut applies a plan that needs no leader.
func (c *Core) carryOut(now time.Duration, e *entry, cost int64, p plan) Outcome {
	if p.source == refused {
		c.noteRefused(now, e, cost)
	} else {
		c.take(now, e, cost, p.source)
	}
	return e.outcome(cost, p)
}

func (e *entry) outcome(cost int64, p plan) Outcome {
	outcome := Outcome{Allowed: p.source != refused, Outage: p.outage, Remaining: e.remaining(), Rule: e.policy.table.name}
	if p.wait > tokens.Forever/2 {
		p.wait = tokens.Forever
	}
	if !outcome.Allowed {
		outcome.Remaining, outcome.RetryAfter = min(outcome.Remaining, max(cost-1, 0)), max(p.wait, time.Microsecond)
	}
	return outcome
}

// Unlimited is the Remaining of a key that has no limit. No real level reaches it.
const Unlimited = rules.MaxTokens + 1

func unlimited(t *Table) Outcome {
	return Outcome{Allowed: true, Remaining: Unlimited, Rule: t.name}
}

// Decide decides a request in memory if it can. Otherwise it returns a Call,
// which the caller must Start.
func (c *Core) Decide(now time.Duration, r *Request) (Outcome, *Call, error) {
	if remaining, ok := r.takeAgain(); ok {
		return Outcome{Allowed: true, Remaining: remaining, Rule: r.Table.name}, nil, nil
	}
	e, err := c.enter(now, r)
	if e == nil {
		if err != nil {
			return Outcome{}, nil, err
		}
		return r.Table.conclude(unlimited(r.Table), r, false), nil, nil
	}
	defer e.mu.Unlock()
	if r.Cost == 0 {
		outcome, call := c.look(now, e, r)
		return outcome, call, nil
	}
	e.want(now, r.Cost)
	p := c.planCall(now, e, r.Cost)
	if p.source == fromLeader {
		return Outcome{}, newCall(r, e), nil
	}
	outcome := c.carryOut(now, e, r.Cost, p)
	if p.source == refused {
		if r.Verb == Spend {
			c.repeatRefusal(now, e, r.Cost, p)
		}
	} else if !p.outage {
		c.issueBatch(now, e, r.Cost, p.source)
	}
	return r.Table.conclude(outcome, r, false), nil, nil
}

// Pass admits a waiter that has nothing to wait for. It reports false, having
// done nothing, if the call needs Wait.
func (c *Core) Pass(now time.Duration, r *Request) (Outcome, bool) {
	e, _ := c.enter(now, r)
	if e == nil {
		return Outcome{}, false
	}
	defer e.mu.Unlock()
	p := c.planCall(now, e, r.Cost)
	if p.source != fromShare && p.source != fromView {
		return Outcome{}, false
	}
	e.want(now, r.Cost)
	outcome := c.carryOut(now, e, r.Cost, p)
	c.issueBatch(now, e, r.Cost, p.source)
	return r.Table.conclude(outcome, r, false), true
}

// look says whether one token could be spent.
func (c *Core) look(now time.Duration, e *entry, r *Request) (Outcome, *Call) {
	p := c.planCall(now, e, 1)
	if p.source == fromLeader {
		return Outcome{}, newCall(r, e)
	}
	if p.source != refused && !p.outage {
		c.issueBatch(now, e, 1, p.source)
	}
	return r.Table.conclude(e.outcome(1, p), r, false), nil
}
