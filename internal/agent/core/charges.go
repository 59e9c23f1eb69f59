package core

import (
	"math"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// A report tells apart strictSlots parts of a strict limit's period, and
	// bucketSlots of an interval for a bucket.
	strictSlots, bucketSlots = 300, 30
	// It does not matter when less than one part in trivialDivisor of a burst was spent.
	trivialDivisor = 1000
	// maxCharges leaves a Usage room for an optimistic key's overdraft.
	maxCharges = protocol.MaxCharges - 1
)

// charge is a protocol.Charge that has not been reported.
type charge struct {
	at     time.Duration
	amount int64
	source protocol.Source
}

func (c *charge) like(other *charge) bool {
	return c.source == other.source && c.amount < 0 == (other.amount < 0)
}

// join merges a like charge. Spending takes the later time and a refund the
// earlier, which errs towards refusing. An overdraft is outside the promise
// anyway, and takes the earlier so that it makes no debt that was not owed.
func (c *charge) join(other charge) {
	if c.amount < 0 || c.source == protocol.Overdraft {
		c.at = min(c.at, other.at)
	} else {
		c.at = max(c.at, other.at)
	}
	c.amount = min(max(c.amount+other.amount, -tokens.MaxCount), tokens.MaxCount)
}

// report errs as join does, for the server's clock may run at another speed.
func (c *charge) report(now time.Duration) protocol.Charge {
	age := max(now-c.at, 0)
	switch {
	case c.amount < 0:
		age = tokens.AtMost(age)
	case c.source != protocol.Overdraft:
		age = tokens.AtLeast(age)
	}
	return protocol.Charge{Tokens: c.amount, Age: min(age, protocol.MaxAge), Source: c.source}
}

// charges is a key's unreported charges, about in order of time.
type charges []charge

func (cs *charges) add(next charge, limit *rules.Limit, interval time.Duration) {
	if last := cs.lastLike(&next, len(*cs)); last != nil && sameSlot(last, &next, limit, interval) {
		last.join(next)
		return
	}
	*cs = append(*cs, next)
	if len(*cs) > maxCharges {
		cs.joinClosest()
	}
}

// lastLike returns the last of the first n charges that is like c, or nil.
func (cs charges) lastLike(c *charge, n int) *charge {
	for i := n - 1; i >= 0; i-- {
		if cs[i].like(c) {
			return &cs[i]
		}
	}
	return nil
}

// sameSlot reports whether two times are too close to matter to the server's pool.
func sameSlot(last, next *charge, limit *rules.Limit, interval time.Duration) bool {
	width := interval / bucketSlots
	switch limit.Kind {
	case rules.Strict:
		width = min(tokens.Period(limit.Rate)/strictSlots, time.Second) + time.Microsecond
	case rules.Bucket:
		if last.source == protocol.FromShare && last.amount < limit.Burst/trivialDivisor {
			return true
		}
	default:
		if last.amount > 0 {
			return true
		}
	}
	return last.at/width == next.at/width
}

// joinClosest merges the two like charges for which that moves the fewest tokens
// the least far, for their age. Without their amounts, one would swallow all the old ones.
func (cs *charges) joinClosest() {
	list := *cs
	latest := list[len(list)-1].at
	var into *charge
	var closest int
	var least float64
	for i := range list {
		earlier := list.lastLike(&list[i], i)
		if earlier == nil {
			continue
		}
		gap, age := float64((list[i].at - earlier.at).Abs()), float64((latest-list[i].at).Abs()+1)
		harm := math.Abs(float64(earlier.amount+list[i].amount)) * gap / (age * age)
		if into == nil || harm < least {
			into, closest, least = earlier, i, harm
		}
	}
	into.join(list[closest])
	*cs = slices.Delete(list, closest, closest+1)
}

// total returns what was spent from one source.
func (cs charges) total(source protocol.Source) (total int64) {
	for _, c := range cs {
		if c.source == source {
			total = tokens.Sum(total, max(c.amount, 0))
		}
	}
	return total
}

// net returns what was spent without the server's knowledge, less what was given back.
func (cs charges) net() (net int64) {
	for _, c := range cs {
		if c.source != protocol.Guessed {
			net += c.amount
		}
	}
	return min(max(net, -tokens.MaxCount), tokens.MaxCount)
}

// cancel takes back tokens that were spent from one source, the oldest first.
func (cs *charges) cancel(source protocol.Source, amount int64) {
	for i := range *cs {
		if c := &(*cs)[i]; c.source == source {
			part := min(amount, c.amount)
			c.amount -= part
			amount -= part
		}
	}
	*cs = slices.DeleteFunc(*cs, func(c charge) bool { return c.amount == 0 })
}
