package host

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

const (
	// indexShards keeps the pause of growing an index short.
	indexShards = 32
	minSlots    = 8
)

// index finds a rule's entries by key. It exists because a general concurrent
// map costs two more cache misses and twice the memory for each key. Reads take
// no lock and may miss an entry that is being moved; obtain is sure.
type index struct {
	seed   maphash.Seed
	shards [indexShards]indexShard
}

// indexShard is an open-addressed table with linear probing.
type indexShard struct {
	slots atomic.Pointer[[]atomic.Pointer[entry]]
	mu    sync.Mutex
	count int
}

func (x *index) locate(key string) (*indexShard, uint32) {
	hash := maphash.String(x.seed, key)
	return &x.shards[hash>>32%indexShards], uint32(hash)
}

func (s *indexShard) find(key string, hash uint32) *entry {
	table := s.slots.Load()
	if table == nil {
		return nil
	}
	slots := *table
	mask := uint32(len(slots) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		if e := slots[i].Load(); e == nil || e.hash == hash && e.key == key {
			return e
		}
	}
}

// obtain returns a key's entry, adding the one that create returns, if any.
func (s *indexShard) obtain(key string, hash uint32, create func() *entry) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.find(key, hash)
	if e != nil {
		return e
	}
	if e = create(); e == nil {
		return nil
	}
	e.hash = hash
	s.count++
	place(s.fit(), e)
	return e
}

// fit keeps the table between an eighth and five eighths full.
func (s *indexShard) fit() []atomic.Pointer[entry] {
	var old []atomic.Pointer[entry]
	if table := s.slots.Load(); table != nil {
		old = *table
	}
	size := len(old)
	switch {
	case s.count*8 > size*5:
		size = max(2*size, minSlots)
	case s.count*8 < size && size > minSlots:
		size /= 2
	default:
		return old
	}
	slots := make([]atomic.Pointer[entry], size)
	for i := range old {
		if e := old[i].Load(); e != nil {
			place(slots, e)
		}
	}
	s.slots.Store(&slots)
	return slots
}

func place(slots []atomic.Pointer[entry], e *entry) {
	mask := uint32(len(slots) - 1)
	i := e.hash & mask
	for slots[i].Load() != nil {
		i = (i + 1) & mask
	}
	slots[i].Store(e)
}

// remove takes an entry out and closes the gap that it leaves.
func (s *indexShard) remove(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slots := *s.slots.Load()
	mask := uint32(len(slots) - 1)
	gap := e.hash & mask
	for slots[gap].Load() != e {
		gap = (gap + 1) & mask
	}
	for i := (gap + 1) & mask; ; i = (i + 1) & mask {
		next := slots[i].Load()
		if next == nil {
			break
		}
		if (i-next.hash)&mask >= (i-gap)&mask {
			slots[gap].Store(next)
			gap = i
		}
	}
	slots[gap].Store(nil)
	s.count--
	s.fit()
}
