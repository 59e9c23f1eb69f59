package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// SetRules changes the rules, keeping what each key has spent, and sends them
// to every agent.
func (l *Ledger) SetRules(now time.Duration, set *rules.Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.rulebook.Load()
	at, book := l.moment(now), old.revise(set, len(l.shards), &l.memory, &l.noticeSerials)
	for name, t := range old.tables {
		if t.rule.Load() != set.Get(name) {
			t.allowances.followEdit(now, set.Get(name))
		}
	}
	l.rulebook.Store(book)
	edited := map[*table]bool{}
	for rule := range set.All() {
		t := book.tables[rule.Name]
		switch before := t.rule.Swap(rule); {
		case before == rule:
		case ruleset.DifferOnlyInKeys(before, rule):
			l.editKeys(at, t, ruleset.ChangedKeys(before, rule))
		default:
			edited[t] = true
		}
	}
	if len(edited) > 0 {
		l.eachShard(func(s *shard) { l.editTables(at, s, edited) })
	}
	if len(old.tables) > old.set.Len() {
		l.eachShard(func(s *shard) { s.dropShelves(book) })
	}
	for _, record := range l.unmatched.take(now, book.limitsStored) {
		l.takeStored(at, &record, true)
	}
	for _, m := range l.members.All() {
		m.Link().SetRules(set)
	}
	l.rouse()
}

// limitsStored reports whether a record's key or bucket has a limit.
func (b *rulebook) limitsStored(key unmatchedKey) bool {
	rule := b.set.Get(key.Rule)
	if rule == nil || !key.hashed {
		return b.limits(key.Key)
	}
	return storedBucket(rule, key.Name).limit(rule) != nil
}

func (l *Ledger) editKeys(at tokens.Moment, t *table, names []string) {
	for _, name := range names {
		s := &l.shards[l.shardOf(name)]
		s.locked(func() { l.change(at, s, t.parts[s.index].own, name, func(a *account) { l.edit(at, s, a) }) })
	}
}

func (l *Ledger) editTables(at tokens.Moment, s *shard, edited map[*table]bool) {
	edit := func(a *account) { l.edit(at, s, a) }
	s.idle.Each(func(a *account) {
		if edited[a.table] {
			l.change(at, s, a.shelf, a.Name(), edit)
		}
	})
	for _, f := range s.shelves {
		if !edited[f.table] {
			continue
		}
		f.eachPacked(func(name string, label label) {
			if limit := f.currentLimit(name); limit != nil && *limit != *f.limits.get(label.limit) {
				l.change(at, s, f, name, edit)
			}
		})
	}
}

// currentLimit returns the limit that the rule gives an account now. Without one,
// agents stop asking, and the account refills in case the limit returns.
func (f *shelf) currentLimit(name string) *rules.Limit {
	rule := f.table.rule.Load()
	if f.hashed {
		id, _ := parseBucket(name)
		return id.limit(rule)
	}
	if limit := rule.Match(name).Limit; limit.Kind != rules.Unlimited {
		return limit
	}
	return nil
}

// followRule lets go of an earlier version of the rule, which gave the same limit.
func (a *account) followRule(at tokens.Moment) {
	if limit := a.shelf.currentLimit(a.Name()); limit != nil && *limit == *a.limit() {
		a.edit(at, limit)
	}
}

// edit moves an open account to its current limit.
func (l *Ledger) edit(at tokens.Moment, s *shard, a *account) {
	limit := a.shelf.currentLimit(a.Name())
	if limit == nil || *limit == *a.limit() {
		return
	}
	a.noteChange(at.Now)
	before, from := a.pool.Level(), a.limit()
	_, afterMissing := l.sinceGaveUp(at.Now, a)
	a.edit(at, limit)
	l.allowForLargerSlots(at, a, from)
	if afterMissing && before < limit.Burst {
		// The missing agents may have held shares of this very limit, and emptied it too.
		a.inherit(at, &tokens.Past{Snapshot: tokens.Snapshot{Level: max(before, 0), Burst: limit.Burst, Drains: protocol.Lease}})
	}
	a.noteChange(at.Now)
	l.react(at, s, a)
}
