package ledger

import (
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// shard is a lock over some keys of every rule, and their pending work.
type shard struct {
	mu      sync.Mutex
	serial  uint64     // the last State handed out
	changed []*account // shared accounts to review at the next interval
	unsaved []*account
	idle    schedule.Wheel[*account] // every account, by when it may be full
	alarms  schedule.Heap[*account]
	retries []*heldAsk
	slab    slab
}

// shardOf keeps a key in the same shard as its hashed bucket.
func (l *Ledger) shardOf(name string) int { return int(protocol.Slot(name) % uint64(len(l.shards))) }

// placement says where a key without an account gets one.
type placement uint8

const (
	// withinCap gives it its own, or a hashed one if the rule is at its cap.
	withinCap placement = iota
	// ignoringCap is for what an earlier leader had room for.
	ignoringCap
	inHashed
)

// open returns a key's account, brought up to date, making it if need be. It
// returns nil for a key that has no limit. The caller holds the shard's lock
// and must call touch before releasing it.
func (l *Ledger) open(at tokens.Moment, shard int, key protocol.Key, place placement) *account {
	t := l.rulebook.Load().tables[key.Rule]
	if t == nil {
		return nil
	}
	a := t.parts[shard].find(key.Name)
	if a == nil || place == inHashed {
		a = l.place(at, t, shard, key.Name, place)
	}
	if a == nil {
		return nil
	}
	a.advance(at)
	if a.evidence.collecting() && !l.Recovering() {
		l.recover(at, a) // The end of recovery has yet to come to this shard.
	}
	return a
}

// place finds the hashed bucket of a key that has no account, or makes it one.
func (l *Ledger) place(at tokens.Moment, t *table, shard int, name string, place placement) *account {
	rule, part := t.rule.Load(), &t.parts[shard]
	match := rule.Match(name)
	if match.Limit.Kind == rules.Unlimited {
		return nil
	}
	bucket := part.findHashed(name, match.Override)
	atCap := t.live.Load() >= int64(rule.MaxKeys) && !match.Exact
	hashed := place == inHashed || place == withinCap && atCap
	if hashed {
		part.totals.Hashed++
		if bucket != nil || match.Limit.Kind == rules.Concurrency {
			return bucket // Keys cannot share permits.
		}
	}
	a := l.shards[shard].slab.take()
	a.SetName(name)
	a.table, a.shard, a.hashed = t, uint16(shard), hashed
	a.pool.Fill(at, match.Limit)
	a.evidence = l.newEvidence()
	if bucket != nil && *bucket.limit() == *match.Limit {
		a.startFrom(at, bucket)
	}
	l.allowForMissing(at, a)
	part.add(a, match.Override)
	return a
}

// startFrom allows for a key having spent, or been paused, through its hashed bucket.
func (a *account) startFrom(at tokens.Moment, bucket *account) {
	bucket.advance(at)
	a.copyFrom(at, &bucket.count)
	if bucket.paused(at.Now) > 0 {
		a.needExtra().pausedUntil = bucket.extra.pausedUntil
	}
}

// touch files the work that a change to an account leaves behind.
func (s *shard) touch(at tokens.Moment, a *account) {
	if !a.onIdle {
		a.onIdle = true
		s.idle.Add(at.Now, a.untilIdle(at), a)
	}
	if a.shared != nil && !a.onChanged {
		a.onChanged = true
		s.changed = append(s.changed, a)
	}
	s.listUnsaved(a)
}

func (s *shard) listUnsaved(a *account) {
	if a.unsaved && !a.onUnsaved {
		a.onUnsaved = true
		s.unsaved = append(s.unsaved, a)
	}
}

// withAccount calls f with a key's account. It reports false if the key has no limit.
func (l *Ledger) withAccount(at tokens.Moment, key protocol.Key, place placement, f func(*shard, *account)) bool {
	index := l.shardOf(key.Name)
	s := &l.shards[index]
	s.mu.Lock()
	defer s.mu.Unlock()
	a := l.open(at, index, key, place)
	if a != nil {
		f(s, a)
		s.touch(at, a)
	}
	return a != nil
}

func (s *shard) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// eachAccount visits every account, one shard at a time and in a fixed order.
func (l *Ledger) eachAccount(visit func(*shard, *account)) {
	for i := range l.shards {
		s := &l.shards[i]
		s.locked(func() { s.idle.Each(func(a *account) { visit(s, a) }) })
	}
}

// dropIdle drops the accounts that are the same as none, and returns when it may
// have more to do. It lets go of the lock between one lot and the next.
func (l *Ledger) dropIdle(at tokens.Moment, s *shard) (next time.Duration) {
	for next <= at.Now {
		s.locked(func() {
			if l.inProcess {
				s.takeUnsaved(func(a *account) { a.unsaved = false })
			}
			for _, a := range s.idle.Take(at.Now) {
				s.dropIfIdle(at, a)
			}
			next = s.idle.Next()
		})
	}
	return next
}

func (s *shard) dropIfIdle(at tokens.Moment, a *account) {
	a.advance(at)
	wait := a.untilIdle(at)
	if a.evidence.collecting() {
		wait = max(wait, time.Second) // It says which of the records to come are old.
	}
	if wait > 0 {
		s.idle.Add(at.Now, wait, a)
		return
	}
	a.table.parts[a.shard].remove(a)
	s.slab.release(a)
}

// takeUnsaved empties the list of unsaved accounts.
func (s *shard) takeUnsaved(each func(*account)) {
	for _, a := range s.unsaved {
		a.onUnsaved = false
		each(a)
	}
	s.unsaved = nil
}
