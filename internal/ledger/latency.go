package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// minHolds is the fewest hold times whose mean is trusted.
	minHolds = 8
	// rememberLimit is how long an unused key keeps a lowered limit.
	rememberLimit = time.Minute
)

// latencyControl gathers hold times for a concurrency limit with a target.
type latencyControl struct {
	holds    int64
	holdTime time.Duration
	// from is when permits acquired under the last limit will have come back.
	from time.Duration
}

// followLatency moves a concurrency limit towards the one at which permits are
// held for the target.
func (a *account) followLatency(now, interval time.Duration, usage *protocol.Usage) {
	c := &a.shared.latency
	if now < c.from {
		return
	}
	c.holds = tokens.Sum(c.holds, usage.Holds)
	c.holdTime = tokens.Add(c.holdTime, usage.HoldTime)
	if c.holds < minHolds || now < c.from+interval {
		return
	}
	mean := max(c.holdTime/time.Duration(c.holds), 1)
	*c = latencyControl{from: now + min(mean, protocol.Lease)}
	demand, _ := a.shared.book.Demand()
	a.setPermits(now, nextLimit(a.pool.Level(), demand, mean, a.limit().TargetLatency))
	a.keepUntil(now + rememberLimit)
}

// nextLimit uses Little's law: a saturated backend's latency is proportional to
// the limit. Going half of the way each time damps the noise of a few samples.
func nextLimit(limit, demand int64, mean, target time.Duration) int64 {
	ideal := min(tokens.MulDiv(limit, int64(target), int64(mean)), 2*limit)
	halfway := (limit + ideal) / 2
	switch {
	case mean >= target:
		return halfway
	case demand < limit:
		return limit // An unused limit proves nothing.
	default:
		return max(halfway, min(ideal, limit+1))
	}
}
