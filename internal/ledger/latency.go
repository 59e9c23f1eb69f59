package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// minHolds is the fewest hold times on which a limit changes.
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
// held for the target. By Little's law a saturated backend's latency is
// proportional to the limit, so the ratio of the two says how far to go.
func (l *Ledger) followLatency(at moment, a *account, usage *protocol.Usage) {
	c, target, limit := &a.shared.latency, a.limit.TargetLatency, a.pool.Level
	if at.now < c.from {
		return
	}
	c.holds, c.holdTime = c.holds+usage.Holds, tokens.Add(c.holdTime, usage.HoldTime)
	if c.holds < minHolds || at.now < c.from+l.Interval() {
		return
	}
	mean := max(c.holdTime/time.Duration(c.holds), 1)
	// Half of the way each time damps the noise of a few samples.
	ideal := min(tokens.MulDiv(limit, int64(target), int64(mean)), 2*limit)
	next := (limit + ideal) / 2
	if demand, _ := a.shared.Demand(); mean < target {
		if next = max(next, min(ideal, limit+1), limit); demand < limit {
			next = limit // An unused limit proves nothing.
		}
	}
	*c = latencyControl{from: at.now + min(mean, protocol.Lease)}
	a.pool.Level = min(max(next, 1), a.limit.Burst)
	a.more().keepUntil = at.now + rememberLimit
	a.fitPartition()
}
