package compiled

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ration-limiter/ration/internal/rulespec"
)

// Limit is a limit with its one canonical spelling.
type Limit[L any] struct {
	Value L
	Spec  rulespec.LimitSpec
}

// Override is the override in force for a key or pattern. It is immutable.
type Override[L any] struct {
	*Limit[L] // shared by the overrides that were compiled together
	Key       string
	Expires   time.Time
	// Then takes over when this one expires, and ends later or never.
	Then *Override[L]
}

// Equal reports whether two overrides, and those that follow them, are written alike.
func (o *Override[L]) Equal(other *Override[L]) bool {
	if o == other || o == nil || other == nil {
		return o == other
	}
	return o.Key == other.Key && o.Expires.Equal(other.Expires) && o.Spec == other.Spec && o.Then.Equal(other.Then)
}

// tally sums up some overrides.
type tally struct {
	count int
	size  int    // roughly as they are written
	hash  uint64 // the sum of their hashes, so that order is no part of it
	// firstEnd is when the first of them expires, or zero.
	firstEnd time.Time
}

func (t *tally) add(other tally) {
	t.count += other.count
	t.size += other.size
	t.hash += other.hash
	if rulespec.CompareEnds(other.firstEnd, t.firstEnd) < 0 {
		t.firstEnd = other.firstEnd
	}
}

// tally sums up the override and those that follow it.
func (o *Override[L]) tally() tally {
	const usualFields = 64 // bytes beside the key
	var t tally
	for ; o != nil; o = o.Then {
		t.add(tally{count: 1, size: len(o.Key) + usualFields, hash: o.hash(), firstEnd: o.Expires})
	}
	return t
}

func (o *Override[L]) hash() uint64 {
	var buffer [256]byte
	text := buffer[:0]
	if !o.Expires.IsZero() {
		text = o.Expires.AppendFormat(text, time.RFC3339Nano)
	}
	s := &o.Spec
	for _, part := range [...]string{s.Limit, string(s.Burst), s.Quota, s.Timezone, string(s.Concurrency), s.TargetLatency, o.Key} {
		text = append(append(text, 0), part...)
	}
	return xxhash.Sum64(text)
}
