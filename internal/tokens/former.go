package tokens

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// maxFormer bounds how long a lowered limit remembers.
const maxFormer = Forever / 4

// former is a key's spending as a larger, earlier limit counts it. A pool has one
// once its own burst has had no room to show all that was spent. It is charged
// like the pool until it has refilled, so restoring that limit mints nothing.
type former struct {
	// count is below zero by what is spent.
	count Bucket
	// It refills at rate or, without one, all at once at endsAt.
	rate   rules.Rate
	endsAt time.Duration
}

func steadyFormer(now time.Duration, spent int64, rate rules.Rate) *former {
	return &former{count: NewBucket(now, -spent), rate: rate, endsAt: now + maxFormer}
}

func suddenFormer(now time.Duration, spent int64, lasts time.Duration) *former {
	return &former{count: NewBucket(now, -spent), endsAt: now + min(lasts, maxFormer)}
}

// spent may be called on nil.
func (f *former) spent() int64 {
	if f == nil {
		return 0
	}
	return -f.count.Level
}

func (f *former) progress() uint32 { return f.count.Progress(f.rate) }

func (f *former) below(other *former) bool {
	return f.spent() > other.spent() || f.spent() == other.spent() && f.progress() < other.progress()
}

func (f *former) charge(amount int64) { f.count.Level = max(f.count.Level-amount, -MaxCount) }

func (f *former) advance(now time.Duration) {
	f.count.Advance(now, f.rate, 0)
	if now >= f.endsAt {
		f.count.Raise(0)
	}
}

// lasts returns how long its whole tokens need to come back. A snapshot's reader
// takes the rate from that. It may be called on nil.
func (f *former) lasts() time.Duration {
	if f == nil {
		return 0
	}
	return min(TimeFor(f.rate, f.spent()), f.endsAt-f.count.at)
}

// keepUpWith makes a steady former refill no slower than a new limit does, under
// which it could otherwise grow for ever.
func (f *former) keepUpWith(limit *rules.Limit) {
	if f.rate.Tokens > 0 && SteadyRate(limit) > ShareRate(f.rate) {
		f.count.SetProgress(f.count.Progress(f.rate), limit.Rate)
		f.rate = limit.Rate
	}
}
