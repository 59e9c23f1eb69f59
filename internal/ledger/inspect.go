package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Totals counts a rule's tokens since the term began.
type Totals struct {
	Admitted, Refused int64
	// Hashed counts the uses of hashed buckets, by keys beyond the rule's cap.
	Hashed int64
}

// activity is a key's recent cost. Each second counts half as much as the next.
type activity struct {
	admitted, refused int64
	second            int64
}

func (r activity) at(now time.Duration) activity {
	second := int64(now / time.Second)
	age := min(max(second-r.second, 0), 63)
	return activity{r.admitted >> age, r.refused >> age, max(second, r.second)}
}

func (l *Ledger) tally(at moment, a *account, admitted, refused int64) {
	r := a.recent.at(at.now)
	a.recent = activity{tokens.Add(r.admitted, admitted), tokens.Add(r.refused, refused), r.second}
	totals := &a.table.parts[a.shard].totals
	totals.Admitted, totals.Refused = tokens.Add(totals.Admitted, admitted), tokens.Add(totals.Refused, refused)
}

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
	status := Status{Term: l.term, Interval: l.Interval(), Recovering: l.recovering.Load(), Missing: len(l.recovery.missing)}
	l.mu.Unlock()
	for _, m := range l.members.All() {
		status.Agents = append(status.Agents, m.status())
	}
	return status
}

func (m *Member) status() AgentStatus {
	link := m.Link()
	backlog := link.Backlog()
	m.mu.Lock()
	defer m.mu.Unlock()
	return AgentStatus{m.id, m.name, !link.ended.Load(), len(m.holdings), backlog}
}

// Recovering reports whether the leader still waits for agents.
func (l *Ledger) Recovering() bool { return l.recovering.Load() }

// Agents returns the size of the fleet: the agents whose leases have not ended
// or, for a new leader, the roster if that is longer.
func (l *Ledger) Agents() int {
	if l.recovering.Load() {
		return max(len(l.members.All()), l.recovery.expected)
	}
	return len(l.members.All())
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
	book := l.book.Load()
	statuses, tables := make([]RuleStatus, 0, book.set.Len()), make([]*table, 0, book.set.Len())
	for rule := range book.set.All() {
		t := book.tables[rule.Name]
		statuses, tables = append(statuses, RuleStatus{Rule: rule.Name, Keys: t.live.Load()}), append(tables, t)
	}
	for i := range l.shards {
		l.shards[i].mu.Lock()
		for j, t := range tables {
			sum, part := &statuses[j].Totals, &t.parts[i].totals
			*sum = Totals{tokens.Add(sum.Admitted, part.Admitted), tokens.Add(sum.Refused, part.Refused), sum.Hashed + part.Hashed}
		}
		l.shards[i].mu.Unlock()
	}
	return statuses
}

// KeyStatus describes one key.
type KeyStatus struct {
	Key   protocol.Key
	Limit rules.Limit
	// Level is the fleet-wide level, below zero in debt; for a concurrency
	// limit, the permits not in use. Reserve is the part that no agent holds.
	Level, Reserve int64
	// Admitted and Refused are tokens a second, over the last few seconds.
	Admitted, Refused float64
	Paused            time.Duration
	Waiting           int
	// Hashed is set when the key shares a hashed bucket.
	Hashed  bool
	Holders []HolderStatus
}

// HolderStatus is one agent's part in a key.
type HolderStatus struct {
	ID   protocol.AgentID
	Name string
	// Demand is in the unit of Usage.Demand; MaxShareRate means all it can get.
	Demand int64
	Share  allocator.Share
	Capped bool
}

func (a *account) status(at moment) KeyStatus {
	a.advance(at)
	recent, weight := a.recent.at(at.now), 1+(at.now%time.Second).Seconds()
	status := KeyStatus{
		Key: a.key(), Limit: *a.limit, Level: a.pool.Level, Reserve: a.available(),
		Admitted: float64(recent.admitted) / weight, Refused: float64(recent.refused) / weight,
		Paused: a.paused(at.now), Waiting: len(a.queue()), Hashed: a.hashed,
	}
	if a.shared != nil && a.shared.Permits {
		status.Level -= a.shared.inUse
	}
	return status
}

// Explain describes a key without changing it. It reports false for a rule that
// does not exist.
func (l *Ledger) Explain(now time.Duration, key protocol.Key) (KeyStatus, bool) {
	book := l.book.Load()
	rule := book.set.Get(key.Rule)
	if rule == nil {
		return KeyStatus{}, false
	}
	index, match := l.shardOf(key.Name), rule.Match(key.Name)
	l.shards[index].mu.Lock()
	defer l.shards[index].mu.Unlock()
	part := &book.tables[key.Rule].parts[index]
	a := cmp.Or(part.find(key.Name), part.hashed[hashedKey{Slot(key.Name), match.Override}])
	if a == nil || match.Limit.Kind == rules.Unlimited {
		return KeyStatus{Key: key, Limit: *match.Limit, Level: match.Limit.Burst, Reserve: match.Limit.Burst}, true
	}
	status := a.status(l.moment(now))
	status.Key = key
	for i := 0; a.shared != nil && i < len(a.shared.holders); i++ {
		h := a.shared.holders[i]
		status.Holders = append(status.Holders, HolderStatus{h.member.id, h.member.status().Name, h.demand, h.granted, h.capped})
	}
	slices.SortFunc(status.Holders, func(a, b HolderStatus) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return status, true
}

// Ranking is the result of a Survey.
type Ranking struct {
	Busiest, MostRefused []KeyStatus
	// Debt is each rule's total debt, where it has any.
	Debt map[string]int64
}

// Survey ranks the keys of the rules that include accepts, keeping the first n
// of each ranking, without their holders. It visits every live key.
func (l *Ledger) Survey(now time.Duration, n int, include func(rule string) bool) Ranking {
	at, ranking, included := l.moment(now), Ranking{Debt: map[string]int64{}}, map[*table]bool{}
	for name, t := range l.book.Load().tables {
		included[t] = include(name)
	}
	rank := func(list []KeyStatus, status *KeyStatus, score func(*KeyStatus) float64) []KeyStatus {
		place := len(list)
		for place > 0 && score(&list[place-1]) < score(status) {
			place--
		}
		if place >= n || score(status) == 0 {
			return list
		}
		return slices.Insert(list[:min(len(list), n-1)], place, *status)
	}
	l.eachAccount(func(_ *shard, a *account) {
		if recent := a.recent.at(now); recent.admitted|recent.refused == 0 && a.pool.Level >= 0 || !included[a.table] {
			return
		}
		if n == 0 && a.pool.Level >= 0 && a.shared == nil {
			return
		}
		status := a.status(at)
		if status.Level < 0 {
			ranking.Debt[status.Key.Rule] = tokens.Add(ranking.Debt[status.Key.Rule], -status.Level)
		}
		ranking.Busiest = rank(ranking.Busiest, &status, func(s *KeyStatus) float64 { return s.Admitted + s.Refused })
		ranking.MostRefused = rank(ranking.MostRefused, &status, func(s *KeyStatus) float64 { return s.Refused })
	})
	return ranking
}
