package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// maxHoldings is the most busy keys of one agent. Further ones are treated as quiet.
const maxHoldings = 100_000

// want meters a call, whatever becomes of it. One that an allowance pays for needs no share.
func (e *entry) want(now time.Duration, cost int64, from source) {
	if cost > 0 && from != fromAllowance && !e.optimistic() {
		e.needParts().meter.count(now, 1, cost)
	}
}

// wantForProcess is want for a relayed call. Processes that hold shares report their own demand.
func (e *entry) wantForProcess(now time.Duration, cost int64, from source) {
	if !e.holding().lends() {
		e.want(now, cost, from)
	}
}

// demand returns what the host wants of a key, in the unit of Usage.Demand.
func (e *entry) demand(now time.Duration) (demand, cost int64) {
	demand, cost = e.ownDemand(now)
	if h := e.holding(); h.lends() {
		theirs, theirCost := h.book.Demand()
		demand = min(demand+theirs, tokens.MaxShareRate)
		cost = max(cost, theirCost)
	}
	if e.lendsPermits() {
		demand = min(demand, e.limit().Burst)
	}
	return demand, cost
}

// ownDemand is the demand of calls that are decided in this process.
func (e *entry) ownDemand(now time.Duration) (demand, cost int64) {
	p := e.parts.Load()
	switch {
	case p == nil || e.optimistic() || e.is(untracked) || !share.Splittable(e.limit()) || e.host().closing.Load():
		return 0, 0
	case e.unserved():
		return 0, 0
	case e.lendsPermits():
		return e.permitDemand(now), 1
	case p.holding == nil && e.host().holdings.Load() >= maxHoldings:
		return 0, 0
	}
	interval := e.server().Interval()
	demand, cost = p.meter.read(now, interval, e.limit().Burst)
	if p.waiters != nil && p.waiters.starved(now, interval) {
		// Waiters call only as fast as they are served, which says nothing of
		// what they could use.
		demand, cost = tokens.MaxShareRate, max(cost, p.waiters.FirstCost())
	}
	return demand, min(cost, rules.MaxTokens)
}
