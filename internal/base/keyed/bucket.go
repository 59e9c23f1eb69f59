package keyed

import (
	"math/bits"
	"sync/atomic"
)

const (
	slots = 7
	// maxLoad leaves most keys in the bucket that they hash to.
	maxLoad = 5

	everyByte = 0x01010101010101
	tagMarks  = everyByte << 7
	// The byte above the tags counts the keys that found the bucket full. It stays
	// at its maximum once it gets there.
	onePassed = 1 << (8 * slots)
	maxPassed = 0xff * onePassed
)

// bucket is one cache line. Each slot has a byte of its key's hash, so a search
// seldom reads any other key than its own. Keys never move, so it misses none.
type bucket struct {
	tags atomic.Uint64
	keys [slots]atomic.Pointer[Key]
}

// tagOf is never zero, which marks a free slot.
func tagOf(hash uint64) uint64 { return hash>>56 | 0x80 }

func nth(buckets []bucket, n uint64) *bucket { return &buckets[n&uint64(len(buckets)-1)] }

// matches marks the slots whose keys may have the hash.
func matches(tags, hash uint64) uint64 {
	differ := tags ^ tagOf(hash)*everyByte
	return (differ - everyByte) &^ differ & tagMarks
}

// first returns the key in the first marked slot.
func (b *bucket) first(marks uint64) *Key { return b.keys[uint(bits.TrailingZeros64(marks))/8].Load() }

func search(buckets []bucket, name string, hash uint64) *Key {
	for i := range uint64(len(buckets)) {
		b := nth(buckets, hash+i)
		tags := b.tags.Load()
		for same := matches(tags, hash); same != 0; same &= same - 1 {
			if k := b.first(same); k != nil && k.name == name {
				return k
			}
		}
		if tags < onePassed {
			break
		}
	}
	return nil
}

// place puts a key in the first bucket that has room.
func place(buckets []bucket, k *Key, hash uint64) {
	for i := hash; ; i++ {
		b := nth(buckets, i)
		tags := b.tags.Load()
		if free := ^tags & tagMarks; free != 0 {
			slot := bits.TrailingZeros64(free) / 8
			b.keys[slot].Store(k)
			b.tags.Store(tags | tagOf(hash)<<(8*slot))
			return
		}
		if tags < maxPassed {
			b.tags.Store(tags + onePassed)
		}
	}
}

// displace undoes place.
func displace(buckets []bucket, k *Key, hash uint64) {
	for i := hash; ; i++ {
		b := nth(buckets, i)
		tags := b.tags.Load()
		for slot := range b.keys {
			if b.keys[slot].Load() == k {
				b.tags.Store(tags &^ (0xff << (8 * slot)))
				b.keys[slot].Store(nil)
				return
			}
		}
		if tags < maxPassed {
			b.tags.Store(tags - onePassed)
		}
	}
}
