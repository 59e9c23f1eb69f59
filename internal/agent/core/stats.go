package core

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration"
)

// counts tallies a rule's decisions. Those made from a batch are added when it
// is settled, so that they cost nothing.
type counts struct {
	admitted, refused, shadowed, outage, beyondCap atomic.Int64
	asked                                          askCounts
}

// conclude counts a decision. It is where a shadow rule admits what it would have refused.
func (r *Request) conclude(decision ration.Decision) ration.Decision {
	t := r.Table
	counter := &t.counts.admitted
	switch {
	case decision.Allowed:
	case t.Rule().Shadow:
		counter = &t.counts.shadowed
		decision.Allowed, decision.Shadowed = true, true
	default:
		counter = &t.counts.refused
	}
	if r.Cost == 0 {
		return decision
	}
	counter.Add(1)
	if decision.Outage {
		t.counts.outage.Add(1)
	}
	return decision
}

// conclude counts the decision of a call that may have asked.
func (p *part) conclude(decision ration.Decision, asked bool) ration.Decision {
	if asked && p.Cost > 0 {
		p.Table.counts.asked.byReason[p.reason].Add(1)
	}
	return p.Request.conclude(decision)
}

// RuleStats counts one rule's decisions on this agent. They lag by up to an interval.
type RuleStats struct {
	Rule string
	// Each decision is one of Admitted, Refused and Shadowed, which a shadow
	// rule admitted but would have refused.
	Admitted, Refused, Shadowed int64
	// Outage of them were made under an outage policy, and Asked waited for the leader.
	Outage, Asked int64
	// Keys is the number of live keys, and BeyondCap the calls that found no room for theirs.
	Keys, BeyondCap int64
	// AskReasons divides Asked by why the calls asked. It has every reason.
	AskReasons map[string]int64
}

// Stats returns each rule's counts, in order of name.
func (c *Core) Stats() []RuleStats {
	book := c.rulebook.Load()
	if book == nil {
		return nil
	}
	stats := make([]RuleStats, 0, book.set.Len())
	for rule := range book.set.All() {
		t := book.tables[rule.Name]
		n := &t.counts
		asked, reasons := n.asked.read()
		stats = append(stats, RuleStats{
			rule.Name, n.admitted.Load(), n.refused.Load(), n.shadowed.Load(),
			n.outage.Load(), asked, t.live.Load(), n.beyondCap.Load(), reasons,
		})
	}
	return stats
}

// Latency is a histogram of the time that asks took.
type Latency struct {
	// Counts[i] is the asks that took more than Bounds[i-1] and at most Bounds[i].
	// The last count, which has no bound, is of slower ones.
	Bounds []time.Duration
	Counts []uint64
	Sum    time.Duration
}

const (
	latencyBuckets = 13
	fastestBound   = 62500 * time.Nanosecond // Twelve doublings reach 256 ms.
)

type askLatency struct {
	counts [latencyBuckets + 1]uint64
	sum    time.Duration
}

func (s *askLatency) observe(took time.Duration) {
	i := 0
	for i < latencyBuckets && took > fastestBound<<i {
		i++
	}
	s.counts[i]++
	s.sum += took
}

// AskLatency returns the latency of answered asks.
func (c *Core) AskLatency() Latency {
	c.mu.Lock()
	defer c.mu.Unlock()
	latency := Latency{Counts: slices.Clone(c.asker.latency.counts[:]), Sum: c.asker.latency.sum}
	for i := range latencyBuckets {
		latency.Bounds = append(latency.Bounds, fastestBound<<i)
	}
	return latency
}
