package protocol

import "github.com/cespare/xxhash/v2"

// HashedBuckets is how many buckets limit a rule's keys beyond its cap.
const HashedBuckets = 1 << 14

// Slot returns the hashed bucket of a key. It is the same in every process.
func Slot(name string) uint64 { return xxhash.Sum64String(name) % HashedBuckets }

// HashedKey names a hashed bucket. Keys with different limits are kept apart.
type HashedKey struct {
	Slot     uint64
	Override string
}
