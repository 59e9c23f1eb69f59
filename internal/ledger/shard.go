package ledger

import (
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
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
