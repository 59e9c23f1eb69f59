package keyed

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Golden is 2^64 over the golden ratio, which spreads the bits of what it multiplies.
const Golden = 0x9e3779b97f4a7c15

// Index holds items of a type T that begins with a Key. It is safe for
// concurrent use, and Find takes no lock.
type Index[T any] struct{ index }

type index struct {
	seed  maphash.Seed
	salt  [2]uint64
	parts []part
}

// Init must be called before anything else. The number of parts is a power of
// two; each has a lock, and grows by itself. The salt is secret, so callers
// cannot pick keys that collide.
func (x *index) Init(parts int) {
	x.seed, x.salt, x.parts = maphash.MakeSeed(), [2]uint64{rand.Uint64(), rand.Uint64()}, make([]part, parts)
}

// Find returns the item with a name, or nil.
func (x *Index[T]) Find(name string) *T {
	k, _ := x.find(name)
	return (*T)(unsafe.Pointer(k))
}

// Obtain returns the item with a name, adding the one that create returns, if any.
func (x *Index[T]) Obtain(name string, create func() *T) *T {
	k, hash := x.find(name)
	if k == nil {
		p := x.partOf(hash)
		p.mu.Lock()
		defer p.mu.Unlock()
		if k, _ = x.find(name); k == nil {
			if k = (*Key)(unsafe.Pointer(create())); k != nil {
				p.count++
				place(x.fit(p), k, hash)
			}
		}
	}
	return (*T)(unsafe.Pointer(k))
}

// Remove takes out an item that the index holds.
func (x *Index[T]) Remove(item *T) {
	k := (*Key)(unsafe.Pointer(item))
	hash := x.hashOf(k)
	p := x.partOf(hash)
	p.mu.Lock()
	defer p.mu.Unlock()
	displace(*p.buckets.Load(), k, hash)
	p.count--
	x.fit(p)
}

type part struct {
	buckets atomic.Pointer[[]bucket]
	mu      sync.Mutex
	count   int
}

func (x *index) partOf(hash uint64) *part { return &x.parts[hash>>32&uint64(len(x.parts)-1)] }

func (x *index) mix(low, high uint64, length int) uint64 {
	hi, lo := bits.Mul64(low^x.salt[0], high^x.salt[1])
	hi, lo = bits.Mul64(hi^lo^uint64(length), Golden)
	return hi ^ lo
}

func (x *index) hashOf(k *Key) uint64 {
	if len(k.name) > short {
		return maphash.String(x.seed, k.name)
	}
	return x.mix(binary.LittleEndian.Uint64(k.text[:]), binary.LittleEndian.Uint64(k.text[8:]), len(k.name))
}

// find hashes and compares a short name as two words, and nearly always has it
// at the first try.
func (x *index) find(name string) (*Key, uint64) {
	var low, high uint64
	switch n := len(name); {
	case n > short:
		return x.search(name, maphash.String(x.seed, name))
	case n > 8:
		low, high = word(name, 0), word(name, n-8)>>(8*uint(short-n)&63)
	case n >= 4:
		low = halfWord(name, 0) | halfWord(name, n-4)<<(8*uint(n-4)&63)
	case n > 0:
		low = uint64(name[0]) | uint64(name[n/2])<<(8*uint(n/2)) | uint64(name[n-1])<<(8*uint(n-1))
	}
	hash := x.mix(low, high, len(name))
	if buckets := x.partOf(hash).buckets.Load(); buckets != nil {
		b := nth(*buckets, hash)
		if same := matches(b.tags.Load(), hash); same != 0 {
			if k := b.first(same); k != nil && k.hasText(low, high) && len(k.name) == len(name) {
				return k, hash
			}
		}
	}
	return x.search(name, hash)
}

func (x *index) search(name string, hash uint64) (*Key, uint64) {
	if buckets := x.partOf(hash).buckets.Load(); buckets != nil {
		return search(*buckets, name, hash), hash
	}
	return nil, hash
}

// fit keeps between one and maxLoad keys in a part for each bucket.
func (x *index) fit(p *part) []bucket {
	var old []bucket
	if buckets := p.buckets.Load(); buckets != nil {
		old = *buckets
	}
	size := len(old)
	switch {
	case p.count > size*maxLoad:
		size = max(2*size, 1)
	case p.count < size && size > 1:
		size /= 2
	default:
		return old
	}
	buckets := make([]bucket, size)
	for i := range old {
		for slot := range old[i].keys {
			if k := old[i].keys[slot].Load(); k != nil {
				place(buckets, k, x.hashOf(k))
			}
		}
	}
	p.buckets.Store(&buckets)
	return buckets
}
