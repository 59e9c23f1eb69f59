package core

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// Quick decides the two common calls that need the clock but not all of Decide:
// a refusal that still stands, and an optimistic key that has the tokens. It
// fills in an empty outcome, except for its Rule, or else reports false.
func (c *Core) Quick(now time.Duration, f Found, cost int64, outcome *Outcome) bool {
	if f.entry == nil {
		return false
	}
	d := f.entry.detail.Load()
	if d == nil {
		return c.takeFromView(now, f.entry, cost, outcome)
	}
	b := d.batch.Load()
	if b == nil || int64(now) >= b.refuseUntil.Load() || cost != b.refuseCost.Load() {
		return false
	}
	outcome.Remaining, outcome.RetryAfter = f.entry.beyond.Load(), max(time.Duration(b.retryAt.Load())-now, time.Microsecond)
	b.refusals.Add(1)
	return true
}

// takeFromView admits a call for an optimistic key about which nothing is unusual.
func (c *Core) takeFromView(now time.Duration, e *entry, cost int64, outcome *Outcome) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	t, limit := e.policy.table, e.policy.limit
	usual := e.optimistic() && !e.is(dropped) && e.detail.Load() == nil && limit.Kind == rules.Bucket
	if !usual || e.policy.rule != t.Rule() || t.Deleted() || c.closing.Load() {
		return false
	}
	if e.view.Advance(now, limit.Rate, limit.Burst); cost <= 0 || e.view.Level < cost {
		return false
	}
	e.flags |= touched
	c.count(now, e, cost, fromView)
	t.counts.admitted.Add(1)
	outcome.Allowed, outcome.Remaining = true, e.remaining()
	c.issueBatch(now, e, cost, fromView)
	return true
}
