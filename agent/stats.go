package agent

import "time"

// Stats is an agent's counters. Package agent/metrics exports them to Prometheus.
type Stats struct {
	// Connected is set while a server answers, and Outage while outage policies apply.
	Connected, Outage bool
	// NotReady counts the calls that got ErrNotReady.
	NotReady int64
	// KeyBytes is the memory that keys take, out of KeyBudget. See [WithKeyMemory].
	KeyBytes, KeyBudget int64
	Rules               []RuleStats
	AskLatency          Latency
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
	// AskReasons divides Asked by why the calls asked, such as "near_limit", "too_many_hosts"
	// or "strict". It has every reason that docs/monitoring.md lists.
	AskReasons map[string]int64
}

// Latency is a histogram of the time that asks took.
type Latency struct {
	// Counts[i] is the asks that took more than Bounds[i-1] and at most Bounds[i].
	// The last count, which has no bound, is of slower ones.
	Bounds []time.Duration
	Counts []uint64
	Sum    time.Duration
}

// Stats returns the agent's counters.
func (a *Agent) Stats() Stats {
	core := a.verbs.Core
	stats := Stats{
		Connected:  core.Connected(),
		Outage:     (core.Lost() || core.Unconfirmed()) && core.Rules() != nil,
		NotReady:   a.verbs.NotReady(),
		AskLatency: Latency(core.AskLatency()),
	}
	stats.KeyBytes, stats.KeyBudget = a.verbs.KeyMemory()
	for _, rule := range core.Stats() {
		stats.Rules = append(stats.Rules, RuleStats(rule))
	}
	return stats
}
