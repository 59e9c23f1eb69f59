package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/base/packing"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// rememberPart is how long an unused key keeps a part that does not refill.
const rememberPart = time.Hour

// fleetPart is how many agents an unconfirmed leader reaches, of those on its roster.
// The others may be spending elsewhere, so these get only their part of each limit,
// and their shares do not grow.
type fleetPart struct{ reached, of int64 }

func (p *fleetPart) scale(amount int64) int64 {
	return amount - tokens.MulDiv(amount, p.of-p.reached, p.of)
}

// partBucket is what is left of that part of one key.
type partBucket struct {
	bucket tokens.Bucket
	// emptyUntil is when an ask that it has refused may be tried again.
	emptyUntil time.Duration
}

func (b *partBucket) pack(p *packing.Packer) {
	b.bucket.Pack(p, 0)
	packing.Int(p, &b.emptyUntil)
}

// withinPart reports whether the part can pay a cost. One that is larger than the whole part leaves a debt.
func (a *account) withinPart(now time.Duration, part *fleetPart, cost int64) bool {
	extra, limit := a.needExtra(), a.limit()
	if extra.part == nil {
		extra.part = &partBucket{bucket: tokens.NewBucket(now, part.scale(max(a.pool.Level(), 0)))}
	}
	rate, most := tokens.ShareRefill(0), part.scale(limit.Burst)
	if limit.Rate.Tokens > 0 {
		rate = tokens.ShareRefill(part.scale(tokens.ShareRate(limit.Rate)))
	}
	b := extra.part
	b.bucket.Advance(now, rate, most)
	a.keepUntil(now + min(b.bucket.Until(most+cost, rate), rememberPart))
	wait := b.bucket.Until(min(cost, most), rate)
	b.emptyUntil = now + min(wait, protocol.MaxBlock)
	return wait == 0
}

// spendPart follows an admission. A part that no longer applies is forgotten.
func (a *account) spendPart(part *fleetPart, cost int64) {
	switch {
	case a.extra == nil || a.extra.part == nil:
	case part == nil:
		a.extra.part = nil
	default:
		a.extra.part.bucket.Level -= cost
	}
}

// barred returns how much longer the key refuses, whatever its pool holds.
func (a *account) barred(now time.Duration) time.Duration {
	if a.extra != nil && a.extra.part != nil {
		return max(a.paused(now), a.extra.part.emptyUntil-now)
	}
	return a.paused(now)
}
