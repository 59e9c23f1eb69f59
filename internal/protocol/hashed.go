package protocol

import "github.com/cespare/xxhash/v2"

// HashedBuckets is how many buckets limit a rule's keys beyond an agent's cap.
const HashedBuckets = 1 << 14

// Hash spreads keys over hashed buckets. It is the same in every process.
func Hash(name string) uint64 { return xxhash.Sum64String(name) }

// Slot returns the hashed bucket of a key on an agent.
func Slot(name string) uint64 { return Hash(name) % HashedBuckets }

// HashedKey names an agent's hashed bucket. Keys with different limits are kept apart.
type HashedKey struct {
	Slot     uint64
	Override string
}
