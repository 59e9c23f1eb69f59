package ledger

import (
	"math/bits"
	"strconv"
	"strings"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// minWidth keeps a bucket in the same shard as its keys.
	minWidth, maxWidth = 6, 28
	// namedWidth is that of a stored bucket which is named after one of its keys.
	namedWidth = 14
	// bucketsPerKey bounds a rule's buckets by its max_keys, from namedWidth up.
	bucketsPerKey = 4
	// bucketBytes is a packed bucket's cost, with some room to grow.
	bucketBytes = 58
)

// bucketID names a hashed bucket, which limits together the keys that found no
// room, have the same override, and agree in the last width bits of their hashes.
//
// The width follows the memory that there is, so a key can lie in buckets of several
// widths. The widest of them counts: it started from the next one's level.
type bucketID struct {
	width    int
	slot     uint64
	override string
}

// bucketOf returns the widest bucket that a key could have.
func bucketOf(name, override string) bucketID {
	return bucketID{slot: protocol.Hash(name), override: override}.narrowed(maxWidth)
}

func (b bucketID) narrowed(width int) bucketID {
	return bucketID{width, b.slot % (1 << width), b.override}
}

// name is that of the bucket's account and its records.
func (b bucketID) name() string {
	name := strconv.AppendInt(append(make([]byte, 0, 32), '#'), int64(b.width), 10)
	name = strconv.AppendUint(append(name, ':'), b.slot, 16)
	return string(append(append(name, ':'), b.override...))
}

// parseBucket is the inverse of name.
func parseBucket(name string) (id bucketID, ok bool) {
	width, rest, _ := strings.Cut(strings.TrimPrefix(name, "#"), ":")
	slot, override, _ := strings.Cut(rest, ":")
	// What does not parse will not give the same name.
	id.width, _ = strconv.Atoi(width)
	id.slot, _ = strconv.ParseUint(slot, 16, 64)
	id.override = override
	return id, minWidth <= id.width && id.width <= maxWidth && id.narrowed(id.width).name() == name
}

// storedBucket returns the bucket of a hashed record.
func storedBucket(rule *rules.Rule, name string) bucketID {
	if id, ok := parseBucket(name); ok {
		return id
	}
	return bucketOf(name, rule.Match(name).Override).narrowed(namedWidth)
}

// limit returns the limit of the bucket's keys, or nil if they have none that it can count.
func (b bucketID) limit(rule *rules.Rule) *rules.Limit {
	limit := ruleset.LimitOf(rule, b.override)
	if limit == nil || limit.Kind == rules.Unlimited || limit.Kind == rules.Concurrency {
		return nil // Keys cannot share permits.
	}
	return limit
}

// bucketID returns the bucket that a hashed account is, or the widest that a key's lies in.
func (a *account) bucketID() bucketID {
	if !a.hashed {
		return bucketOf(a.Name(), a.rule().Match(a.Name()).Override)
	}
	id, _ := parseBucket(a.Name())
	return id
}

// width returns that of a rule's next bucket: as many as its part of the memory can hold.
func (m *memory) width(t *table) int {
	if m.overflow.Free() < bucketBytes {
		return minWidth
	}
	sharers := m.hashingRules.Load()
	if t.hashed.live.Load() == 0 {
		sharers++
	}
	bytes := min(m.overflow.Size()/max(sharers, 1), m.overflow.Free()+t.hashed.memory.Used())
	buckets := min(bytes/bucketBytes, max(bucketsPerKey*int64(t.rule.Load().MaxKeys), 1<<namedWidth))
	return min(max(bits.Len64(uint64(buckets))-1, minWidth), maxWidth)
}

// widestBucket returns the widest existing bucket that holds another, or is it.
func (s *shard) widestBucket(t *table, id bucketID) (bucketID, bool) {
	f := t.parts[s.index].hashed
	if f == nil || t.hashed.live.Load() == 0 {
		return id, false
	}
	for width := id.width; width >= minWidth; width-- {
		if f.widths&(1<<width) != 0 && s.has(f, id.narrowed(width).name()) {
			return id.narrowed(width), true
		}
	}
	return id, false
}

// openBucket opens the bucket that counts for id. Unless that has at least the
// width wanted, it makes one that has.
func (l *Ledger) openBucket(at tokens.Moment, s *shard, t *table, id bucketID, wanted int) *account {
	limit := id.limit(t.rule.Load())
	if limit == nil {
		return nil
	}
	f := s.needShelf(t, true)
	if widest, ok := s.widestBucket(t, id); ok && widest.width >= wanted {
		return l.find(s, f, widest.name())
	}
	f.widths |= 1 << wanted
	return l.create(at, s, f, id.narrowed(wanted).name(), limit, true)
}

// startFromBucket allows for a new account's keys having spent, or been paused,
// through a hashed bucket.
func (l *Ledger) startFromBucket(at tokens.Moment, s *shard, a *account) {
	if a.table.hashed.live.Load() == 0 {
		return
	}
	id := a.bucketID()
	if a.hashed {
		id = id.narrowed(id.width - 1)
	}
	id, ok := s.widestBucket(a.table, id)
	if !ok {
		return
	}
	l.peek(at, s, a.table.parts[s.index].hashed, id.name(), func(bucket *account) {
		if *bucket.limit() != *a.limit() {
			return
		}
		a.copyFrom(at, &bucket.count)
		if bucket.paused(at.Now) > 0 {
			a.needExtra().pausedUntil = bucket.extra.pausedUntil
		}
	})
}

// foldIn lowers a hashed bucket to the record of something that falls into it. No
// record of one key can raise it, or supersede what the others have spent.
func (a *account) foldIn(at tokens.Moment, record *protocol.Record) {
	past := tokens.Past{Snapshot: record.State.Snapshot, Age: record.Age}
	if a.evidence != nil {
		past.Since = max(a.evidence.since, 0)
	}
	if a.limit().Kind == rules.Strict {
		past.Since = a.limit().Burst - a.pool.Level() // Its tokens come back at other times than these.
	}
	if a.evidence.collecting() {
		a.evidence.openNews(at, a.limit()).pool.Inherit(at, &past)
		a.evidence.derive(at, &a.pool)
	} else {
		a.inherit(at, &past)
	}
	if left := record.State.Pause - record.Age; left > a.paused(at.Now) {
		a.needExtra().pausedUntil = at.Now + left
		if a.evidence.collecting() {
			a.evidence.news.pausedUntil = at.Now + left
		}
	}
}
