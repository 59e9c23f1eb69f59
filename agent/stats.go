package agent

import "github.com/ration-limiter/ration/internal/agent/core"

// Stats is an agent's counters. Package agent/metrics exports them to Prometheus.
type Stats struct {
	// Connected is set while a server answers, and Outage while outage policies apply.
	Connected, Outage bool
	// NotReady counts the calls that got ErrNotReady.
	NotReady   int64
	Rules      []RuleStats
	AskLatency Latency
}

// RuleStats counts one rule's decisions on this agent.
type RuleStats = core.RuleStats

// Latency is a histogram of the time that asks took.
type Latency = core.Latency

// Stats returns the agent's counters.
func (a *Agent) Stats() Stats {
	return Stats{
		Connected: a.core.Connected(), Outage: a.core.Lost() && a.core.Rules() != nil,
		NotReady: a.notReady.Load(), Rules: a.core.Stats(), AskLatency: a.core.AskLatency(),
	}
}
