package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// Status describes the term.
type Status struct {
	Term     int64
	Interval time.Duration
	// Recovering is set while the leader waits for Missing agents.
	Recovering bool
	Missing    int
	Agents     []AgentStatus
}

// AgentStatus describes one agent.
type AgentStatus struct {
	ID        protocol.AgentID
	Name      string
	Connected bool
	// Keys is how many keys it has a share of or demand for.
	Keys    int
	Backlog int
}

// Status returns the term's status.
func (l *Ledger) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := Status{Term: l.term, Interval: l.Interval()}
	if l.Recovering() {
		status.Missing = len(l.recovery.missing)
		status.Recovering = status.Missing > 0
	}
	for _, m := range l.members.All() {
		link := m.Link()
		status.Agents = append(status.Agents, AgentStatus{m.ID(), m.Name(), !link.Ended(), m.Holdings(), link.Backlog()})
	}
	return status
}

// Agents returns the size of the fleet: the agents whose leases have not ended
// or, for a new leader, the roster if that is longer.
func (l *Ledger) Agents() int {
	if l.Recovering() {
		return max(len(l.members.All()), l.recovery.expected)
	}
	return len(l.members.All())
}

// Keys returns the number of accounts, over all rules.
func (l *Ledger) Keys() (keys int) {
	for _, t := range l.rulebook.Load().tables {
		keys += int(t.own.live.Load() + t.hashed.live.Load())
	}
	return keys
}

// RuleStatus is a rule's totals and its number of live keys.
type RuleStatus struct {
	Rule string
	Totals
	Keys int64
}

// Rules returns the status of every rule, at a cost that does not depend on
// the number of keys.
func (l *Ledger) Rules() []RuleStatus {
	book := l.rulebook.Load()
	statuses, tables := make([]RuleStatus, 0, book.set.Len()), make([]*table, 0, book.set.Len())
	for rule := range book.set.All() {
		t := book.tables[rule.Name]
		statuses = append(statuses, RuleStatus{Rule: rule.Name, Keys: t.own.live.Load()})
		tables = append(tables, t)
	}
	for i := range l.shards {
		l.shards[i].mu.Lock()
		for j, t := range tables {
			statuses[j].add(t.parts[i].totals.Totals)
		}
		l.shards[i].mu.Unlock()
	}
	return statuses
}
