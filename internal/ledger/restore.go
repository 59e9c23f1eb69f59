package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Restore takes a checkpointed record. Their order does not matter while they fit
// the budget. Beyond it, those that have refilled go, and the rest lower the
// hashed buckets of their keys.
func (l *Ledger) Restore(now time.Duration, record protocol.Record) {
	if !validStored(record) {
		return
	}
	at := l.moment(now)
	if l.memory.keys.Free() < newKeyBytes(record.Key.Name) && !l.crowded.Swap(true) {
		l.eachShard(func(s *shard) {
			for _, f := range s.shelves {
				l.sweep(at, s, f)
			}
		})
	}
	if l.Crowded() && l.refilled(at, &record) {
		return
	}
	if !l.takeStored(at, &record, false) {
		l.unmatched.keep(now, &record, false)
	}
}

// Crowded reports whether the stored records have filled the budget. They should
// then be rewritten soon, since a key's own record misses what it spends through a bucket.
func (l *Ledger) Crowded() bool { return l.crowded.Load() }

// validStored allows for a bucket's name being longer than its override.
func validStored(record protocol.Record) bool {
	if record.Hashed {
		if id, ok := parseBucket(record.Key.Name); ok {
			record.Key.Name = id.override
		}
	}
	return record.Valid()
}

// refilled reports whether a key's record says no more than none would.
func (l *Ledger) refilled(at tokens.Moment, record *protocol.Record) bool {
	rule := l.rulebook.Load().set.Get(record.Key.Rule)
	if rule == nil || record.Hashed || record.State.Pause > record.Age {
		return false
	}
	limit := rule.Match(record.Key.Name).Limit
	if limit.Kind == rules.Unlimited {
		return false
	}
	var pool tokens.Pool
	pool.Fill(at, limit)
	pool.Inherit(at, &tokens.Past{Snapshot: record.State.Snapshot, Age: record.Age})
	return pool.UntilFresh(at) == 0
}

// takeStored applies a stored record, and reports false if it has no limit now.
func (l *Ledger) takeStored(at tokens.Moment, record *protocol.Record, storeAgain bool) bool {
	take := func(s *shard, a *account) {
		a.takeRecord(at, record)
		if storeAgain {
			a.noteChange(at.Now)
		}
		a.restored = a.evidence.collecting() && a.evidence.news == nil
		a.unused = !storeAgain
		s.restoredAt = at.Now
	}
	if !record.Hashed {
		return l.withAccount(at, record.Key, asStored, take)
	}
	t := l.rulebook.Load().tables[record.Key.Rule]
	if t == nil {
		return false
	}
	id := storedBucket(t.rule.Load(), record.Key.Name)
	wanted := id.width
	if l.memory.overflow.Free() < bucketBytes {
		wanted = minWidth
	}
	s := &l.shards[l.shardAt(id.slot)]
	s.mu.Lock()
	defer s.mu.Unlock()
	a := l.openBucket(at, s, t, id, wanted)
	if a == nil {
		return false
	}
	record.Key.Name = id.name()
	l.update(at, a)
	take(s, a)
	s.touch(at, a)
	return true
}
