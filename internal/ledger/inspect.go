package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// KeyStatus describes one key.
type KeyStatus struct {
	Key   protocol.Key
	Limit rules.Limit
	// Level is the fleet-wide level, below zero in debt; for a concurrency
	// limit, the permits not in use. Reserve is the part that the leader can spend at
	// once: no agent holds it, and it is not SetAside for allowances.
	Level, Reserve, SetAside int64
	State                    KeyState
	// Withheld of what the level lacks was not reported as used: a dead process held it.
	Withheld int64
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
	// Share is what the agent was last granted. Booked is more until it has acknowledged a cut.
	Share, Booked allocator.Share
	Capped        bool
}

func (a *account) status(at tokens.Moment) KeyStatus {
	a.advance(at)
	recent, weight := a.recent.at(at.Now), 1+(at.Now%time.Second).Seconds()
	status := KeyStatus{
		Key: a.key(), Limit: *a.limit(), Level: a.pool.Level() - a.inUse(), State: a.keyState(),
		Admitted: float64(recent.admitted) / weight, Refused: float64(recent.refused) / weight,
		Withheld: a.pool.Withheld(), Paused: a.paused(at.Now), Hashed: a.hashed,
	}
	status.Reserve, status.SetAside = a.reserveAndAside()
	if a.hasQueue() {
		status.Waiting = a.extra.queue.Len()
	}
	return status
}

// Explain describes a key without changing it. It reports false for a rule that
// does not exist.
func (l *Ledger) Explain(now time.Duration, key protocol.Key) (KeyStatus, bool) {
	book := l.rulebook.Load()
	rule := book.set.Get(key.Rule)
	if rule == nil {
		return KeyStatus{}, false
	}
	s, t, match := &l.shards[l.shardOf(key.Name)], book.tables[key.Rule], rule.Match(key.Name)
	status := KeyStatus{Limit: *match.Limit, Level: match.Limit.Burst, Reserve: match.Limit.Burst}
	s.mu.Lock()
	defer s.mu.Unlock()
	at, f, name := l.moment(now), t.parts[s.index].own, key.Name
	if bucket, ok := s.widestBucket(t, bucketOf(name, match.Override)); ok && !s.has(f, name) {
		f, name = t.parts[s.index].hashed, bucket.name()
	}
	switch {
	case match.Limit.Kind == rules.Unlimited:
	case !s.has(f, name):
		status = l.standIn(at, s, t, key.Name, match.Limit).status(at)
	default:
		l.peek(at, s, f, name, func(a *account) {
			status = a.status(at)
			status.Holders = a.holders()
		})
	}
	status.Key = key
	return status, true
}

func (a *account) holders() (holders []HolderStatus) {
	if a.shared == nil {
		return nil
	}
	for _, h := range a.shared.book.Holders() {
		holders = append(holders, HolderStatus{h.Member.ID(), h.Member.Name(), h.Demand, h.Share, h.Booked, h.Capped})
	}
	slices.SortFunc(holders, func(a, b HolderStatus) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return holders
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
	for name, t := range l.rulebook.Load().tables {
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
	matters := func(recent activity, inDebt bool) bool {
		recent = recent.at(now)
		return inDebt || n > 0 && recent.admitted|recent.refused != 0
	}
	note := func(a *account) {
		status := a.status(at)
		if status.Level < 0 {
			ranking.Debt[status.Key.Rule] = tokens.Add(ranking.Debt[status.Key.Rule], -status.Level)
		}
		ranking.Busiest = rank(ranking.Busiest, &status, func(s *KeyStatus) float64 { return s.Admitted + s.Refused })
		ranking.MostRefused = rank(ranking.MostRefused, &status, func(s *KeyStatus) float64 { return s.Refused })
	}
	l.eachShard(func(s *shard) {
		s.idle.Each(func(a *account) {
			if included[a.table] && matters(a.recent, a.pool.Level() < a.inUse()) {
				note(a)
			}
		})
		for _, f := range s.shelves {
			if !included[f.table] {
				continue
			}
			f.eachPacked(func(name string, label label) {
				if matters(label.recent, label.inDebt) {
					l.peek(at, s, f, name, note)
				}
			})
		}
	})
	return ranking
}

// Audit checks the invariant of every key, as far as the ledger can see it.
func (l *Ledger) Audit() (err error) {
	check := func(a *account) {
		if broken := a.audit(); broken != nil && err == nil {
			err = fmt.Errorf("rule %s, key %q: %w", a.rule().Name, a.Name(), broken)
		}
	}
	l.eachShard(func(s *shard) {
		s.idle.Each(check)
		for _, f := range s.shelves {
			f.eachPacked(func(name string, _ label) {
				a := l.find(s, f, name)
				check(a)
				s.discard(a)
			})
		}
	})
	return err
}
