package core

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// fallback is what a host spends under the local outage policy: the larger of
// its last share and an even split of the limit.
type fallback struct {
	bucket    tokens.Bucket
	limit     allocator.Share
	lastShare allocator.Share
	// outage is the one in which it was last used.
	outage uint32
	used   bool
}

func (f *fallback) advance(now time.Duration) {
	f.bucket.Advance(now, tokens.ShareRefill(f.limit.Rate), f.limit.Cap)
}

func (f *fallback) until(cost int64) time.Duration {
	if cost > f.limit.Cap {
		return tokens.Forever
	}
	return f.bucket.Until(cost, tokens.ShareRefill(f.limit.Rate))
}

// matters returns how long the fallback needs to be as good as a new one. Without a
// rate that takes the whole outage. It may be called on nil, like the three after it.
func (f *fallback) matters(now time.Duration, lost bool) time.Duration {
	switch {
	case f == nil:
		return 0
	case f.limit.Rate > 0:
		f.advance(now)
		return f.until(f.limit.Cap)
	case lost && f.used:
		return linger
	}
	return 0
}

func (f *fallback) charge(amount int64) {
	if f != nil {
		f.bucket.Level = max(f.bucket.Level-amount, -tokens.MaxCount)
		f.used = true
	}
}

// refund gives back tokens that were spent age ago, less what has refilled since.
func (f *fallback) refund(amount int64, age time.Duration) {
	if f != nil {
		f.bucket.Refund(amount, age, tokens.ShareRefill(f.limit.Rate), f.limit.Cap)
	}
}

func (f *fallback) forgetShare() {
	if f != nil {
		f.lastShare = allocator.Share{}
	}
}

// takeOver carries on from a share whose lease has ended.
func (f *fallback) takeOver(held allocator.Share, left int64) {
	f.lastShare, f.limit = held, f.limit.AtLeast(held)
	f.bucket.Level = min(f.bucket.Level+left, f.limit.Cap)
}

// withFallback calls f with the key's fallback, or its hashed bucket's.
func (e *entry) withFallback(now time.Duration, f func(*fallback)) {
	if e.is(untracked) {
		e.table().withHashed(now, e, f)
	} else {
		f(e.fallback(now))
	}
}

// fallback returns the entry's fallback, up to date. It adds only what the valid
// share lacks, and each outage starts it from the last level heard.
func (e *entry) fallback(now time.Duration) *fallback {
	p, limit, outage := e.needParts(), e.limit(), e.server().Outages()
	if p.fallback == nil {
		p.fallback = &fallback{bucket: tokens.NewBucket(now, limit.Burst), outage: outage - 1}
	} else {
		p.fallback.advance(now)
	}
	f := p.fallback
	even := allocator.Share{Cap: e.evenPart(limit.Burst)}
	if even.Cap > 0 && limit.Rate.Tokens > 0 {
		even.Rate = tokens.MulDiv(tokens.ShareRate(limit.Rate), even.Cap, limit.Burst)
	}
	var valid allocator.Share
	var left int64
	if h := p.holding; h.hasShare() && !e.lendsPermits() {
		valid, left = h.book.Limit(), max(h.book.Reserve(), 0)
		f.forgetShare()
	}
	f.limit = even.AtLeast(f.lastShare).AtLeast(valid)
	if valid.Cap > 0 { // A share that was being recalled has no room for its rate.
		f.limit = f.limit.Minus(valid)
	}
	if f.limit.Rate > 0 {
		f.limit.Cap = max(f.limit.Cap, even.Cap/2, 1) // A rate needs room to fill.
	}
	if f.outage != outage {
		f.outage = outage
		if e.waitsForCalendar() {
			f.bucket.Level = limit.Burst // The level that was heard since includes what it spent.
		}
		f.bucket.Level = min(f.bucket.Level, max(e.evenPart(e.leftToDivide())-left, 0))
	}
	f.bucket.Level = min(f.bucket.Level, f.limit.Cap)
	if e.waitsForCalendar() {
		f.bucket.Level = min(f.bucket.Level, e.remaining())
	}
	return f
}

// unseenDivisor gives the part of a quota that hosts may spend without knowing what is left.
const unseenDivisor = 10

// leftToDivide returns the tokens of which each host has its part in an outage.
func (e *entry) leftToDivide() int64 {
	if e.waitsForCalendar() && !e.needParts().heard.ever() {
		return min(max(e.limit().Burst/unseenDivisor, 1), e.remaining())
	}
	return e.remaining()
}

// evenPart returns this host's part of some tokens. Those that do not divide go to
// hosts picked by the key's hash, so that the parts sum to the whole.
func (e *entry) evenPart(amount int64) int64 {
	seats := e.server().Seats()
	if len(seats) == 0 {
		return 0
	}
	for _, seat := range seats {
		if seat.Count <= 0 || seat.Position < 0 {
			return 0
		}
		count := int64(seat.Count)
		rank := (int64(protocol.Slot(e.Name())) + int64(seat.Position)) % count
		leftOver := amount % count
		amount /= count
		if rank < leftOver {
			amount++
		}
	}
	return amount
}
