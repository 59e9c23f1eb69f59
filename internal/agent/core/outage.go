package core

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// outageRetry is the wait that a refusal names when nobody can know better.
const outageRetry = time.Second

// fallback is what a host spends under the local outage policy: the larger of
// its last share and an even split of the limit.
type fallback struct {
	bucket tokens.Bucket
	limit  allocator.Share
	last   allocator.Share
	outage uint32
}

func (f *fallback) untilFull(now time.Duration) time.Duration {
	if f == nil || f.limit.Rate == 0 {
		return 0
	}
	f.bucket.Advance(now, tokens.ShareRefill(f.limit.Rate), f.limit.Cap)
	return f.bucket.Until(f.limit.Cap, tokens.ShareRefill(f.limit.Rate))
}

// inherit carries on from a share whose lease has ended.
func (f *fallback) inherit(share allocator.Share, tokens int64) {
	f.last, f.limit = share, f.limit.AtLeast(share)
	f.bucket.Level = min(f.bucket.Level+tokens, f.limit.Cap)
}

// fallbackOf returns an entry's fallback, up to date. It adds only what the
// valid share lacks, and each outage starts it from the last level seen.
func (c *Core) fallbackOf(now time.Duration, e *entry) *fallback {
	d, limit, outage := e.more(), e.policy.limit, c.outages.Load()
	f := d.fallback
	if f == nil {
		f = &fallback{bucket: tokens.NewBucket(now, limit.Burst), outage: outage - 1}
		d.fallback = f
	} else {
		f.bucket.Advance(now, tokens.ShareRefill(f.limit.Rate), f.limit.Cap)
	}
	split := allocator.Share{Cap: c.evenSplit(e.Name(), limit.Burst)}
	if limit.Rate.Tokens > 0 && limit.Burst > 0 {
		split.Rate = tokens.MulDiv(tokens.ShareRate(limit.Rate), split.Cap, limit.Burst)
	}
	var share allocator.Share
	var tokens int64
	if h := d.held; h != nil && !h.Permits && h.Limit != share {
		share, tokens, f.last = h.Limit, max(h.Reserve.Level, 0), allocator.Share{}
	}
	f.limit = split.AtLeast(f.last).AtLeast(share)
	f.limit.Rate -= share.Rate
	if f.limit.Cap -= share.Cap; f.limit.Rate > 0 {
		f.limit.Cap = max(f.limit.Cap, split.Cap/2, 1)
	}
	if f.outage != outage {
		f.outage = outage
		f.bucket.Level = min(f.bucket.Level, max(c.evenSplit(e.Name(), e.remaining())-tokens, 0))
	}
	f.bucket.Level = min(f.bucket.Level, f.limit.Cap)
	return f
}

// evenSplit returns this host's part of some tokens. Those that do not divide
// go to hosts picked by the key's hash, so that the parts sum to the whole.
func (c *Core) evenSplit(key string, tokens int64) int64 {
	seats := c.seats.Load()
	if seats == nil {
		return 0
	}
	for _, seat := range *seats {
		if seat.Count <= 0 || seat.Position < 0 {
			return 0
		}
		count := int64(seat.Count)
		rank, left := (int64(ledger.Slot(key))+int64(seat.Position))%count, tokens%count
		if tokens /= count; rank < left {
			tokens++
		}
	}
	return tokens
}

// planOutage decides a call that has no token and nobody to ask.
func (c *Core) planOutage(now time.Duration, e *entry, cost int64) plan {
	wait := outageRetry
	h := e.holding()
	if h != nil {
		wait = min(wait, h.Until(cost))
	}
	switch policy := e.policy.rule.OnOutage; {
	case policy == rules.Allow:
		return plan{source: fromNothing, outage: true}
	case policy == rules.Deny:
	case e.permits():
		h = c.hold(now, e)
		if f := c.fallbackOf(now, e); h.Pinned+h.Lent().Cap+cost <= f.limit.Cap {
			return plan{source: fromNothing, outage: true}
		}
	default:
		var f fallback
		if e.is(loose) {
			e.policy.table.withHashed(now, e, func(stand *entry) { f = *c.fallbackOf(now, stand) })
		} else {
			f = *c.fallbackOf(now, e)
		}
		if f.bucket.Level >= cost {
			return plan{source: fromFallback, outage: true}
		}
		if cost <= f.limit.Cap {
			wait = min(wait, f.bucket.Until(cost, tokens.ShareRefill(f.limit.Rate)))
		}
	}
	return plan{source: refused, wait: wait, stands: wait, outage: true}
}
