package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/base/packing"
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
	if !l.loadPacked(at, &record) && !l.takeStored(at, &record, false) {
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

// loadPacked is a short cut for the usual record, of which a new leader may have millions
// to load: it packs the evidence and makes no pool. It reports false if it has done nothing.
func (l *Ledger) loadPacked(at tokens.Moment, record *protocol.Record) bool {
	name, t := record.Key.Name, l.rulebook.Load().tables[record.Key.Rule]
	if t == nil || record.Hashed || record.State.Pause > 0 || !l.Recovering() {
		return false
	}
	limit := t.rule.Load().Match(name).Limit
	past := tokens.Past{Snapshot: record.State.Snapshot, Age: record.Age}
	wait, plain := past.UntilFresh(at, limit)
	if !plain {
		return false
	}
	s := &l.shards[l.shardOf(name)]
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.needShelf(t, false)
	s.loading = evidence{}
	if f.filed.Find(name) != nil {
		return false
	}
	a := s.take(f, name)
	defer s.discard(a)
	a.evidence, a.restored, a.unused = &s.loading, true, true
	value := f.packed.Find(name)
	switch {
	case value == nil && !l.hasRoom(t, name, asStored):
		return false
	case value != nil && !a.readEvidence(value):
		return false
	}
	if !a.evidence.offer(at.Now, record) {
		return value != nil
	}
	a.paid = record.State.WrittenOff
	if !s.put(at.Now, wait, a, limit, value) {
		return false
	}
	if value == nil {
		f.count(name, 1)
	}
	s.restoredAt = at.Now
	return true
}

// readEvidence reports whether a packed account is its evidence and no more, and if so reads that.
func (a *account) readEvidence(value []byte) bool {
	var label label
	packer := packing.Reader(value)
	label.pack(&packer)
	if !label.restored {
		return false
	}
	a.pack(&packer, a.shelf.limits.get(label.limit))
	return a.extra == nil
}

// takeStored applies a stored record, and reports false if it has no limit now.
func (l *Ledger) takeStored(at tokens.Moment, record *protocol.Record, storeAgain bool) bool {
	take := func(s *shard, a *account) {
		a.takeRecord(at, record)
		if storeAgain {
			a.noteChange(at.Now)
			return
		}
		a.restored = !a.filed && a.evidence.collecting() && a.evidence.news == nil
		a.unused, s.restoredAt = true, at.Now
	}
	if !record.Hashed {
		return l.withAccount(at, record.Key, asStored, take)
	}
	t := l.rulebook.Load().tables[record.Key.Rule]
	if t == nil {
		return false
	}
	if record.Key.Name == lossesName {
		t.restoreLosses(at.Now, record)
		return true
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
