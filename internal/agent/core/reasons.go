package core

import (
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// This file is why calls ask. The reason is found when the ask is sent, before its answer
// changes the key, and counted with the decision. A call that is decided here does neither.

const (
	// A key is near its limit with less than one part in lowDivisor of its burst left.
	lowDivisor = 10
	// grantTime is ample for an allowance to follow a subscription or an edit.
	grantTime = protocol.Heartbeat
)

type reason uint8

const (
	// inOutage is also the reason of an ask that could not be sent.
	inOutage reason = iota
	otherKey
	strictRule
	quotaRule
	concurrencyRule
	nearLimit
	shareUsed
	overridden
	smallBurst
	noRoom
	allowanceUsed
	newProcess
	tooManyHosts
	reasons
)

// reasonNames are what Stats and the metrics show.
var reasonNames = [reasons]string{
	inOutage:        "outage",
	otherKey:        "other_key",
	strictRule:      "strict",
	quotaRule:       "quota",
	concurrencyRule: "concurrency",
	nearLimit:       "near_limit",
	shareUsed:       "share_used",
	overridden:      "override",
	smallBurst:      "small_burst",
	noRoom:          "no_room",
	allowanceUsed:   "allowance_used",
	newProcess:      "new_process",
	tooManyHosts:    "too_many_hosts",
}

// askCounts tallies a rule's decisions that asked.
type askCounts struct {
	byReason [reasons]atomic.Int64
	// newUntil is when a process that has just subscribed should have its allowance. It is guarded by Core.mu.
	newUntil time.Duration
}

func (c *askCounts) read() (total int64, byReason map[string]int64) {
	byReason = make(map[string]int64, reasons)
	for r, name := range reasonNames {
		byReason[name] = c.byReason[r].Load()
		total += byReason[name]
	}
	return total, byReason
}

// findReason needs Core.mu, and the entry's lock.
func (p *part) findReason(now time.Duration) reason {
	e := p.entry
	if p.source != fromServer || p.receipt.part != nil { // A receipt is that of a draw that was undone.
		return otherKey
	}
	switch kind := e.limit().Kind; {
	case kind == rules.Strict:
		return strictRule
	case kind == rules.Quota:
		return quotaRule
	case kind == rules.Concurrency:
		return concurrencyRule
	case e.nearLimit(now, p.Cost):
		return nearLimit
	case e.server().Unconfirmed():
		return inOutage
	case e.holding().hasShare():
		return shareUsed
	case e.is(untracked):
		return noRoom
	case e.limit() != &e.rule().Limit:
		return overridden
	case allowance.Ceiling(e.rule()) == 0:
		return smallBurst
	}
	return e.table().allowanceReason(now)
}

func (e *entry) nearLimit(now time.Duration, cost int64) bool {
	low := e.view.Level < max(cost, e.limit().Burst/lowDivisor)
	return low || e.paused(now) > 0 || e.table().MayDraw() && e.table().subscription.draws.closed(e.Name())
}

func (d *draws) closed(key string) bool {
	p, hash := d.partOf(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.keys[hash].closed
}

// allowanceReason is for a key that an allowance would cover.
func (t *Table) allowanceReason(now time.Duration) reason {
	counts := &t.counts.asked
	switch {
	case t.MayDraw() && !t.host.server.Leased(now):
		return inOutage
	case t.MayDraw() && t.host.memory.drawsFull():
		return noRoom
	case t.MayDraw():
		return allowanceUsed
	case !t.subscription.interest.wanted:
		counts.newUntil = now + grantTime
		return newProcess
	case now < max(counts.newUntil, t.own.Load().since+grantTime):
		return newProcess
	}
	return tooManyHosts // Only the leader can tell this from its other causes.
}

// passOnReason gives the first waiter the reason of the ask that has admitted it.
func (w *waiters) passOnReason() { w.First().parts[0].reason = w.ask.parts[0].reason }
