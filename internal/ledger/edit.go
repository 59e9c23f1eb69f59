package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// SetRules changes the rules, keeping what each key has spent, and sends them
// to every agent.
func (l *Ledger) SetRules(now time.Duration, set *rules.Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at, book := l.moment(now), l.rulebook.Load().revise(set, len(l.shards))
	l.rulebook.Store(book)
	edited := map[*table]bool{}
	for rule := range set.All() {
		t := book.tables[rule.Name]
		if t.rule.Swap(rule) != rule {
			edited[t] = true
		}
	}
	if len(edited) > 0 {
		l.eachAccount(func(s *shard, a *account) {
			if edited[a.table] {
				l.edit(at, s, a)
			}
		})
	}
	for _, record := range l.unmatched.take(now, book.limits) {
		l.withAccount(at, record.Key, placeOf(&record), func(_ *shard, a *account) {
			a.takeRecord(at, &record)
			a.noteChange(now)
		})
	}
	for _, m := range l.members.All() {
		m.Link().SetRules(set)
	}
	l.rouse()
}

// currentLimit returns the limit that an account's rule gives it now.
func (a *account) currentLimit() *rules.Limit {
	rule := a.rule()
	match := rule.Match(a.Name())
	switch {
	case !a.hashed || match.Override == a.extra.override:
		return match.Limit
	case a.extra.override == "":
		// A hashed bucket is named after its first key, whose override is not the others'.
		return &rule.Limit
	default:
		return a.limit()
	}
}

func (l *Ledger) edit(at tokens.Moment, s *shard, a *account) {
	limit := a.currentLimit()
	if limit.Kind == rules.Unlimited {
		return // Agents stop asking; the account refills in case the limit returns.
	}
	if *limit == *a.limit() {
		a.count.edit(at, limit)
		return
	}
	a.advance(at)
	a.noteChange(at.Now)
	before := a.pool.Level()
	_, afterMissing := l.sinceGaveUp(at.Now, a)
	a.count.edit(at, limit)
	if afterMissing && before < limit.Burst {
		// The missing agents may have held shares of this very limit, and emptied it too.
		a.inherit(at, &tokens.Past{Snapshot: tokens.Snapshot{Level: max(before, 0), Burst: limit.Burst, Drains: protocol.Lease}})
	}
	a.noteChange(at.Now)
	l.react(at, s, a)
	s.touch(at, a)
}
