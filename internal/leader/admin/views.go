package admin

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Status is the state of the installation, as the leader sees it.
type Status struct {
	Version        string `json:"version"`
	Term           int64  `json:"term"`
	IntervalMillis int64  `json:"interval_ms"`
	// Unconfirmed is set while the leader cannot reach etcd.
	Unconfirmed bool `json:"unconfirmed"`
	// Recovering is set while a new leader waits for MissingAgents.
	Recovering     bool      `json:"recovering"`
	MissingAgents  int       `json:"missing_agents"`
	Revision       int64     `json:"revision"`
	Rules          int       `json:"rules"`
	RulesFileError string    `json:"rules_file_error,omitempty"`
	Replicas       []Replica `json:"replicas"`
	Agents         []Agent   `json:"agents"`
}

// Replica is one process that leads or stands by.
type Replica struct {
	// Address is where agents reach it, and URL where this API does.
	Address string `json:"address"`
	URL     string `json:"url"`
	Leader  bool   `json:"leader"`
}

// Agent is one agent on the roster.
type Agent struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Connected bool   `json:"connected"`
	Keys      int    `json:"keys"`
	Backlog   int    `json:"backlog"`
}

func agentID(id protocol.AgentID) string { return fmt.Sprintf("%016x", uint64(id)) }

func compareAgents(a, b Agent) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
}

// Limit is a limit in words and in numbers.
type Limit struct {
	Text string `json:"text"`
	Kind string `json:"kind"`
	// PerSecond is 0 for the kinds that have no rate.
	PerSecond float64 `json:"per_second"`
	Burst     int64   `json:"burst"`
}

func limitOf(l rules.Limit) Limit {
	return Limit{l.String(), l.Kind.String(), l.Rate.PerSecond(), l.Burst}
}

// Totals are counters that start with each term. A chart divides the
// difference of two readings by that of their ClockMillis.
type Totals struct {
	Term        int64        `json:"term"`
	ClockMillis int64        `json:"clock_ms"`
	Rules       []RuleTotals `json:"rules"`
}

// RuleTotals counts one rule's tokens, over all its keys.
type RuleTotals struct {
	Rule     string `json:"rule"`
	Limit    Limit  `json:"limit"`
	Admitted int64  `json:"admitted"`
	Refused  int64  `json:"refused"`
	Hashed   int64  `json:"hashed"`
	Keys     int64  `json:"keys"`
	// Local of Admitted were spent without an ask.
	Local      int64      `json:"local"`
	Allowances Allowances `json:"allowances"`
}

// Top ranks keys by the last few seconds.
type Top struct {
	Busiest     []Key `json:"busiest"`
	MostRefused []Key `json:"most_refused"`
}

// Key is the state of one key.
type Key struct {
	Rule  string `json:"rule"`
	Key   string `json:"key"`
	Limit Limit  `json:"limit"`
	// Level is fleet-wide, and below zero in debt. Reserve is the part that no agent holds,
	// and that is not SetAside for allowances.
	Level    int64 `json:"level"`
	Reserve  int64 `json:"reserve"`
	SetAside int64 `json:"set_aside"`
	// State is "open" or "closed" while the rule's allowances cover the key.
	State string `json:"state,omitempty"`
	// Withheld of what the level lacks was not reported as used: a process died holding it.
	Withheld     int64   `json:"withheld"`
	Admitted     float64 `json:"admitted_per_second"`
	Refused      float64 `json:"refused_per_second"`
	PausedMillis int64   `json:"paused_ms"`
	Waiting      int     `json:"waiting"`
	// Hashed is set when the rule has no room for more keys and the key shares a bucket.
	Hashed bool `json:"hashed"`
}

func keyOf(s ledger.KeyStatus) Key {
	return Key{
		s.Key.Rule, s.Key.Name, limitOf(s.Limit), s.Level, s.Reserve, s.SetAside, string(s.State), s.Withheld,
		s.Admitted, s.Refused, s.Paused.Milliseconds(), s.Waiting, s.Hashed,
	}
}

func keysOf(statuses []ledger.KeyStatus) []Key {
	keys := make([]Key, len(statuses))
	for i, status := range statuses {
		keys[i] = keyOf(status)
	}
	return keys
}

// Explanation says which limit applies to a key, why, and who is using it.
type Explanation struct {
	Key
	// Matched is "rule", "key", "pattern" or "descriptor".
	Matched  string `json:"matched"`
	Override string `json:"override,omitempty"`
	// Source is where the limit was set: "file" or "api".
	Source    string    `json:"source"`
	Expires   time.Time `json:"expires,omitzero"`
	RuleLimit Limit     `json:"rule_limit"`
	Mode      string    `json:"mode"`
	OnOutage  string    `json:"on_outage"`
	Shadow    bool      `json:"shadow"`
	// Turns is when a quota is next refilled.
	Turns time.Time `json:"turns,omitzero"`
	Hosts []Host    `json:"hosts"`
	// RuleLately and Allowances are about all of the rule's keys.
	RuleLately Lately     `json:"rule_lately"`
	Allowances Allowances `json:"allowances"`
}

// Host is one agent's part in a key. Demand and Share are tokens a second, or
// permits for a concurrency limit.
type Host struct {
	ID     string  `json:"id"`
	Name   string  `json:"name"`
	Demand float64 `json:"demand"`
	// Unbounded is set, and Demand is 0, when it wants all that it can get.
	Unbounded bool    `json:"unbounded"`
	Share     float64 `json:"share"`
	// Cap is the most tokens that its share holds.
	Cap int64 `json:"cap"`
	// HeldBack is set when it gets less than it wants.
	HeldBack bool `json:"held_back"`
}

func explanationOf(state *rulestore.State, rule *rules.Rule, status ledger.KeyStatus) Explanation {
	e := Explanation{
		Key: keyOf(status), Matched: "rule", Source: sourceOf(state, rule.Name), RuleLimit: limitOf(rule.Limit),
		Mode: rule.Mode.String(), OnOutage: rule.OnOutage.String(), Shadow: rule.Shadow, Hosts: []Host{},
	}
	if match := rule.Match(status.Key.Name); match.Exact || match.Override != "" {
		e.Matched, e.Override = "descriptor", match.Override
		if o, ok := ruleset.Override(rule, match.Override); ok {
			e.Matched, e.Expires, e.Source = "pattern", o.Expires, overrideSource(state, rule.Name, o)
		}
		if match.Exact {
			e.Matched = "key"
		}
	}
	if status.Limit.Kind == rules.Quota {
		e.Turns = status.Limit.Calendar.End(time.Now())
	}
	for _, h := range status.Holders {
		host := Host{
			ID: agentID(h.ID), Name: h.Name, Demand: float64(h.Demand) / tokens.PerSecond,
			Share: float64(h.Share.Rate) / tokens.PerSecond, Cap: h.Share.Cap, HeldBack: h.Capped,
		}
		if status.Limit.Kind == rules.Concurrency {
			host.Demand, host.Share = float64(h.Demand), float64(h.Share.Cap)
		}
		if h.Demand >= tokens.MaxShareRate {
			host.Demand, host.Unbounded = 0, true
		}
		e.Hosts = append(e.Hosts, host)
	}
	return e
}

// KeyRequest names a key.
type KeyRequest struct {
	Rule string `json:"rule"`
	Key  string `json:"key"`
}

// CheckRequest asks for a decision. Cost is 1 if left out; 0 spends nothing.
type CheckRequest struct {
	KeyRequest
	Cost int64 `json:"cost"`
}

// Decision is the answer to a check.
type Decision struct {
	Allowed          bool   `json:"allowed"`
	Rule             string `json:"rule"`
	Remaining        int64  `json:"remaining"`
	RetryAfterMillis int64  `json:"retry_after_ms"`
	Shadowed         bool   `json:"shadowed,omitempty"`
	Outage           bool   `json:"outage,omitempty"`
}
