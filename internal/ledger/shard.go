package ledger

import (
	"slices"
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/base/keyed"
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
	idle    schedule.Wheel[*account] // every filed account, by when it may be full or packable
	alarms  schedule.Heap[*account]
	retries []*heldAsk

	index   uint16
	shelves []*shelf
	// sweepAt is when some shelf is to be swept.
	sweepAt time.Duration
	// restoredAt is when a stored record was last loaded.
	restoredAt time.Duration
	// loading spares each such record an allocation.
	loading evidence
	// inHand is the accounts that are open and not filed.
	inHand []*account
	slab   slab
	spare  *account

	// stores is unset if there are no checkpoints to wait for.
	stores bool
	// maxPacked is the most bytes that an account is packed into, by way of room.
	maxPacked int
	room      [keyed.MaxValue]byte
}

func newShards(count int, stores bool) []shard {
	shards := make([]shard, count)
	for i := range shards {
		shards[i] = shard{index: uint16(i), sweepAt: tokens.Forever, stores: stores, maxPacked: keyed.MaxValue}
	}
	return shards
}

// shardOf keeps a key in the same shard as its hashed buckets.
func (l *Ledger) shardOf(name string) int { return l.shardAt(protocol.Hash(name)) }

func (l *Ledger) shardAt(hash uint64) int { return int(hash % (1 << minWidth) % uint64(len(l.shards))) }

// placement says when a key without an account gets its own, and not a hashed bucket.
type placement uint8

const (
	// withinCap leaves room for other rules, and keeps to the rule's max_keys.
	withinCap placement = iota
	// ignoringCap is for what agents hold of an earlier leader's.
	ignoringCap
	// asStored is for what an earlier leader had room for. It may use the whole budget.
	asStored
)

func (l *Ledger) hasRoom(t *table, name string, place placement) bool {
	switch place {
	case withinCap:
		return t.own.live.Load() < int64(t.rule.Load().MaxKeys) && t.own.memory.HasRoom(newKeyBytes(name))
	case asStored:
		return l.memory.keys.Free() >= newKeyBytes(name)
	default:
		return true
	}
}

// open returns a key's account, brought up to date, making it if need be. It
// returns nil for a key that has no limit. The caller holds the shard's lock and
// must call touch, once, before releasing it. The account is not to be used after that.
func (l *Ledger) open(at tokens.Moment, shard int, key protocol.Key, place placement) *account {
	t := l.rulebook.Load().tables[key.Rule]
	if t == nil {
		return nil
	}
	s := &l.shards[shard]
	a := l.find(s, t.parts[shard].own, key.Name)
	if a == nil {
		a = l.place(at, s, t, key.Name, place)
	}
	if a == nil {
		return nil
	}
	l.update(at, a)
	if a.unused && place != asStored {
		a.unused = false
		if a.untilFresh(at) == 0 {
			l.startFromBucket(at, s, a) // The last leader may have dropped it, and had no room since.
		}
	}
	return a
}

// place opens the hashed bucket of a key that has no account, or makes it one.
func (l *Ledger) place(at tokens.Moment, s *shard, t *table, name string, place placement) *account {
	match := t.rule.Load().Match(name)
	switch {
	case match.Limit.Kind == rules.Unlimited:
		return nil
	case match.Exact || l.hasRoom(t, name, place):
		// A stored record allows for the key's bucket already.
		return l.create(at, s, s.needShelf(t, false), name, match.Limit, place != asStored)
	}
	t.parts[s.index].totals.Hashed++
	return l.openBucket(at, s, t, bucketOf(name, match.Override), l.memory.width(t))
}

// create opens a new account.
func (l *Ledger) create(at tokens.Moment, s *shard, f *shelf, name string, limit *rules.Limit, fromBucket bool) *account {
	a := s.take(f, name)
	f.count(name, 1)
	a.pool.Fill(at, limit)
	a.evidence = l.newEvidence()
	if fromBucket {
		l.startFromBucket(at, s, a)
	}
	l.allowForMissing(at, a)
	return a
}

// update brings an account up to date, with what has happened to the term since it was last used.
func (l *Ledger) update(at tokens.Moment, a *account) {
	a.advance(at)
	a.restored = false
	switch {
	case a.evidence == nil || l.Recovering():
	case a.evidence.collecting():
		l.recover(at, a)
	case l.recovery.in(settled):
		a.evidence = nil
	}
}

// whole returns an account that is filed or in hand, or nil.
func (s *shard) whole(f *shelf, name string) *account {
	for _, a := range s.inHand {
		if a.shelf == f && a.Name() == name {
			return a
		}
	}
	return f.filed.Find(name)
}

func (s *shard) has(f *shelf, name string) bool {
	return f != nil && (s.whole(f, name) != nil || f.packed.Find(name) != nil)
}

// find opens an account as it was left, or returns nil. The shelf may be nil.
func (l *Ledger) find(s *shard, f *shelf, name string) *account {
	if f == nil {
		return nil
	}
	if a := s.whole(f, name); a != nil {
		if !a.filed {
			a.opens++
		}
		return a
	}
	if value := f.packed.Find(name); value != nil {
		return l.unpack(s, f, name, value)
	}
	return nil
}

// peek shows an account to a visitor that changes nothing, if there is one.
func (l *Ledger) peek(at tokens.Moment, s *shard, f *shelf, name string, visit func(*account)) {
	a := l.find(s, f, name)
	if a == nil {
		return
	}
	l.update(at, a)
	visit(a)
	s.discard(a)
}

// discard ends a use of an account that has nothing to be put away.
func (s *shard) discard(a *account) {
	if !a.filed && s.letGo(a) {
		s.release(a)
	}
}

// take returns an empty account, in hand. It has only borrowed its name.
func (s *shard) take(f *shelf, name string) *account {
	a := s.spare
	if a == nil {
		a = s.slab.take()
	}
	s.spare = nil
	a.BorrowName(name)
	a.table, a.shelf, a.shard, a.hashed, a.opens = f.table, f, f.shard, f.hashed, 1
	s.inHand = append(s.inHand, a)
	return a
}

// letGo ends one use of an account in hand, and reports whether it was the last.
func (s *shard) letGo(a *account) bool {
	a.opens--
	if a.opens > 0 {
		return false
	}
	i := slices.Index(s.inHand, a)
	s.inHand = slices.Delete(s.inHand, i, i+1)
	return true
}

// release lets another key use an account's memory. The spare saves the slab from
// making and dropping a block for each call.
func (s *shard) release(a *account) {
	a.shelf.unfile(a)
	if s.spare != nil {
		s.slab.release(a)
		return
	}
	*a = account{filing: filing{block: a.block}}
	s.spare = a
}

// touch puts an account away, and lists the work that its change leaves behind.
func (s *shard) touch(at tokens.Moment, a *account) {
	a.unsaved = a.unsaved && s.stores
	if a.overgrown() && a.shared == nil {
		a.pool.Coarsen()
	}
	if !a.filed {
		if !s.letGo(a) || s.pack(at, a) {
			return
		}
		a.shelf.file(a)
		s.idle.Add(at.Now, a.untilLook(at), a)
	}
	a.setPrice(a.wholeBytes())
	if a.shared != nil && !a.onChanged {
		a.onChanged = true
		s.changed = append(s.changed, a)
	}
	s.listUnsaved(a)
}

// pack reports whether it could pack an account, and if so releases it.
func (s *shard) pack(at tokens.Moment, a *account) bool {
	if !a.packable() {
		return false
	}
	a.trim(at.Now)
	if !s.put(at.Now, a.untilFresh(at), a, a.limit(), a.shelf.packed.Find(a.Name())) {
		return false
	}
	s.release(a)
	return true
}

func (s *shard) listUnsaved(a *account) {
	a.unsaved = a.unsaved && s.stores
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

// eachShard visits the shards in order, each under its lock.
func (l *Ledger) eachShard(visit func(*shard)) {
	for i := range l.shards {
		s := &l.shards[i]
		s.locked(func() { visit(s) })
	}
}

// eachAccount visits every filed account, in a fixed order. A packed one catches up
// with the term when it is next opened.
func (l *Ledger) eachAccount(visit func(*shard, *account)) {
	l.eachShard(func(s *shard) { s.idle.Each(func(a *account) { visit(s, a) }) })
}

// eachPacked visits the labels of a shelf's packed accounts, in a fixed order.
func (f *shelf) eachPacked(visit func(name string, label label)) {
	f.packed.Each(func(name string, value []byte) {
		if label := readLabel(value); !label.outdated {
			visit(name, label)
		}
	})
}

// change opens an account, if there is one, for a visitor that may change it.
func (l *Ledger) change(at tokens.Moment, s *shard, f *shelf, name string, visit func(*account)) {
	if a := l.find(s, f, name); a != nil {
		l.update(at, a)
		visit(a)
		s.touch(at, a)
	}
}
