package ledger

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// HashedBuckets is how many buckets limit a rule's keys beyond its cap.
const HashedBuckets = 1 << 14

// shard is a lock over some keys of every rule, and their pending work.
type shard struct {
	mu      sync.Mutex
	serial  uint64     // the last State handed out
	changed []*account // shared accounts to review at the next tick
	unsaved []*account
	idle    schedule.Wheel[*account] // every account, by when it may be full
	alarms  schedule.Heap[*account]
	retries []*heldAsk
	slab    slab
}

// table holds one rule's accounts.
type table struct {
	rule  atomic.Pointer[rules.Rule]
	live  atomic.Int64
	parts []tablePart // by shard, under its lock
}

type tablePart struct {
	accounts *keyed.Index[account]
	hashed   map[hashedKey]*account
	totals   Totals
}

// hashedKey keeps keys with different limits in different hashed buckets.
type hashedKey struct {
	slot     uint64
	override string
}

// Slot returns the hashed bucket of a key. It is the same in every process.
func Slot(name string) uint64 { return xxhash.Sum64String(name) % HashedBuckets }

func (l *Ledger) shardOf(name string) int { return int(Slot(name) % uint64(len(l.shards))) }

// placement says where a key without an account gets one.
type placement uint8

const (
	// capped gives it its own, or a hashed one if the rule is at its cap.
	capped placement = iota
	// own ignores the cap, for what an earlier leader had room for.
	own
	inHashed
)

// open returns a key's account, brought up to date, making it if need be. It
// returns nil for a key that has no limit. The caller holds the shard's lock
// and must call touch before releasing it.
func (l *Ledger) open(at moment, shard int, key protocol.Key, place placement) *account {
	t := l.book.Load().tables[key.Rule]
	if t == nil {
		return nil
	}
	part := &t.parts[shard]
	if a := part.find(key.Name); a != nil && place != inHashed {
		a.advance(at)
		return a
	}
	rule := t.rule.Load()
	match := rule.Match(key.Name)
	if match.Limit.Kind == rules.Unlimited {
		return nil
	}
	hashed := place == inHashed || place == capped && t.live.Load() >= int64(rule.MaxKeys) && !match.Exact
	if hashed && match.Limit.Kind == rules.Concurrency {
		part.totals.Hashed++
		return nil
	}
	var bucket *account
	if len(part.hashed) > 0 {
		if bucket = part.hashed[hashedKey{Slot(key.Name), match.Override}]; bucket != nil {
			bucket.advance(at)
		}
	}
	if hashed {
		part.totals.Hashed++
		if bucket != nil {
			return bucket
		}
	}
	a := l.shards[shard].slab.take()
	a.table, a.shard, a.hashed = t, uint16(shard), hashed
	a.limit, a.pool, a.fullAt = match.Limit, fullPool(at, match.Limit), at.now
	a.SetName(key.Name)
	if bucket != nil && *bucket.limit == *a.limit {
		// The key may have spent, or been paused, through that bucket.
		if a.pool = bucket.pool.clone(); bucket.paused(at.now) > 0 {
			a.more().pausedUntil = bucket.extra.pausedUntil
		}
	}
	if emptyAt := l.emptyAt.Load(); emptyAt != nil && at.now-*emptyAt <= protocol.Lease {
		a.assumeSpent(at, *emptyAt)
	}
	part.add(a, match.Override)
	return a
}

func (p *tablePart) find(name string) *account {
	if p.accounts == nil {
		return nil
	}
	return p.accounts.Find(name)
}

func (p *tablePart) add(a *account, override string) {
	if a.hashed {
		if p.hashed == nil {
			p.hashed = map[hashedKey]*account{}
		}
		a.more().override = override
		p.hashed[hashedKey{Slot(a.Name()), override}] = a
		return
	}
	if p.accounts == nil {
		p.accounts = new(keyed.Index[account])
		p.accounts.Init(1)
	}
	p.accounts.Obtain(a.Name(), func() *account { return a })
	a.table.live.Add(1)
}

func (p *tablePart) remove(a *account) {
	if a.hashed {
		delete(p.hashed, hashedKey{Slot(a.Name()), a.extra.override})
		return
	}
	p.accounts.Remove(a)
	a.table.live.Add(-1)
}

// touch files the work that a change to an account leaves behind.
func (s *shard) touch(at moment, a *account) {
	if !a.scheduled {
		a.scheduled = true
		s.idle.Add(at.now, a.untilIdle(at), a)
	}
	if a.shared != nil && !a.changed {
		a.changed, s.changed = true, append(s.changed, a)
	}
	s.list(a)
}

func (s *shard) list(a *account) {
	if a.unsaved && !a.listed {
		a.listed, s.unsaved = true, append(s.unsaved, a)
	}
}

// withAccount calls f with a key's account, if it has a limit.
func (l *Ledger) withAccount(at moment, key protocol.Key, place placement, f func(*shard, *account)) {
	index := l.shardOf(key.Name)
	s := &l.shards[index]
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := l.open(at, index, key, place); a != nil {
		f(s, a)
		s.touch(at, a)
	}
}

// withShared changes a key's holders and passes on what that frees.
func (l *Ledger) withShared(at moment, key protocol.Key, f func(*account)) {
	l.withAccount(at, key, capped, func(s *shard, a *account) {
		if a.shared != nil {
			f(a)
			l.react(at, s, a)
		}
	})
}

// eachAccount visits every account, one shard at a time and in a fixed order.
func (l *Ledger) eachAccount(visit func(*shard, *account)) {
	for i := range l.shards {
		s := &l.shards[i]
		s.mu.Lock()
		s.idle.Each(func(a *account) { visit(s, a) })
		s.mu.Unlock()
	}
}

// dropIdle drops some accounts that are the same as none, and reports whether
// there may be more.
func (l *Ledger) dropIdle(at moment, s *shard) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := s.idle.Take(at.now)
	for _, a := range due {
		a.advance(at)
		wait := a.untilIdle(at)
		if l.recovering.Load() {
			wait = max(wait, time.Second) // It orders the states that agents bring.
		}
		if wait > 0 {
			s.idle.Add(at.now, wait, a)
		} else {
			a.table.parts[a.shard].remove(a)
			s.slab.release(a)
		}
	}
	return due != nil
}
