package allowance

import (
	"time"

	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// mostCalls covers a page's requests on one host. It is also what every key loses when a subscriber dies.
	mostCalls = 8
	// All allowances together are at most half the burst, and at most the larger of
	// refillSpan of refill and one part in burstDivisor of the burst.
	refillSpan   = 30 * time.Second
	burstDivisor = 100
)

// Ceiling returns the most that all of a rule's allowances may come to, which is zero if it can have none.
func Ceiling(rule *rules.Rule) int64 {
	limit := &rule.Limit
	if limit.Kind != rules.Bucket || rule.Mode != rules.Exact || !share.Splittable(limit) {
		return 0
	}
	return min(limit.Burst/2, max(limit.Burst/burstDivisor, tokens.Refilled(limit.Rate, refillSpan)))
}

// Wanted returns how many processes want an allowance, and their largest usual cost.
func (b *Book) Wanted() (callers, cost int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.wanted()
}

func (b *Book) wanted() (callers, cost int64) {
	for _, s := range b.list {
		if s.callers > 0 && s.link.Reachable() {
			callers += s.callers
			cost = max(cost, s.cost)
		}
	}
	return callers, cost
}

// Shrink divides room evenly among the subscribers' callers and some others, and cuts
// each allowance to its part. A part that is less than a call is none. It returns the
// subscribers' parts together.
func (b *Book) Shrink(room, others int64) (parts int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	callers, _ := b.wanted()
	each := room / max(callers+others, 1)
	for _, s := range b.list {
		s.target = 0
		if each >= s.cost && s.link.Reachable() {
			s.target = s.callers * min(each, mostCalls*s.cost)
		}
		b.resize(s, min(s.granted, s.target))
		parts += s.target
	}
	return parts
}

// Grow raises allowances towards the parts that Shrink has named, by at most free
// in all. It returns by how much, and whether any subscriber has begun.
func (b *Book) Grow(free int64) (grown int64, begun bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.list {
		next := min(s.target, s.booked+free-grown)
		if next <= s.granted || next < s.cost || !s.mayGrow() || b.Ceiling() == 0 {
			continue
		}
		if s.granted == 0 {
			b.begin(s)
			begun = true
		}
		grown += next - s.booked
		b.book(s, next)
		b.resize(s, next)
	}
	return grown, begun
}

// mayGrow reports whether a subscriber wants an allowance, has nothing left of a
// larger one, and has been sent the rules under which this one is granted.
func (s *subscriber) mayGrow() bool {
	return s.callers > 0 && s.booked == s.granted && s.link.HasRules() && !s.member.Unlisted()
}
