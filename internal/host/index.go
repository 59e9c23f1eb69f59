package host

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"unsafe"
)

const (
	// indexShards keeps the pause of growing an index short.
	indexShards = 32
	minSlots    = 8
	// golden is 2^64 over the golden ratio, which spreads the bits of what it multiplies.
	golden = 0x9e3779b97f4a7c15
)

// index finds a rule's entries by key. It exists because a general concurrent
// map costs two more cache misses and twice the memory for each key. Reads take
// no lock and may miss an entry that is being moved; obtain is sure.
type index struct {
	seed   maphash.Seed
	salt   [2]uint64
	shards [indexShards]indexShard
}

// indexShard is an open-addressed table with linear probing.
type indexShard struct {
	slots atomic.Pointer[[]atomic.Pointer[entry]]
	mu    sync.Mutex
	count int
}

func (x *index) init() {
	x.seed, x.salt = maphash.MakeSeed(), [2]uint64{rand.Uint64(), rand.Uint64()}
}

// words reads a key of up to shortKey bytes as two words, which may overlap.
func words(key string) (first, last uint64) {
	n := len(key)
	bytes := unsafe.Slice(unsafe.StringData(key), n)
	switch {
	case n >= 8:
		return binary.LittleEndian.Uint64(bytes), binary.LittleEndian.Uint64(bytes[n-8:])
	case n >= 4:
		return uint64(binary.LittleEndian.Uint32(bytes)), uint64(binary.LittleEndian.Uint32(bytes[n-4:]))
	case n > 0:
		return uint64(key[0]) | uint64(key[n/2])<<8, uint64(key[n-1])
	}
	return 0, 0
}

// find returns a key's entry, or nil, with its shard and hash. A short key is
// hashed and compared as two words, which saves two calls. The salt is secret,
// so callers cannot pick keys that collide.
func (x *index) find(key string) (*entry, *indexShard, uint32) {
	var mixed, first, last uint64
	short := len(key) <= shortKey
	if short {
		first, last = words(key)
		hi, lo := bits.Mul64(first^x.salt[0], last^x.salt[1])
		hi, lo = bits.Mul64(hi^lo^uint64(len(key)), golden)
		mixed = hi ^ lo
	} else {
		mixed = maphash.String(x.seed, key)
	}
	shard, hash := &x.shards[mixed>>32%indexShards], uint32(mixed)
	table := shard.slots.Load()
	if table == nil {
		return nil, shard, hash
	}
	slots := *table
	for i, mask := hash, uint32(len(slots)-1); ; i++ {
		e := slots[i&mask].Load()
		if e == nil {
			return nil, shard, hash
		}
		if e.hash != hash || len(e.key) != len(key) {
			continue
		}
		if short {
			if a, b := words(e.key); a == first && b == last {
				return e, shard, hash
			}
		} else if e.key == key {
			return e, shard, hash
		}
	}
}

// obtain returns a key's entry, adding the one that create returns, if any.
func (x *index) obtain(key string, create func() *entry) *entry {
	_, s, hash := x.find(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	e, _, _ := x.find(key)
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
func (x *index) remove(e *entry) {
	_, s, _ := x.find(e.key)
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
