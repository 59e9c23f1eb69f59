package agent_test

import (
	"math"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/rules"
)

// central is one count of a key that hears of everything at once. It shares no code with the ledger.
type central struct {
	limit rules.Limit
	// changes is in order of time. A refund or a release has a negative cost.
	changes     []change
	pausedUntil time.Time
}

type change struct {
	at   time.Time
	host int
	cost int64
}

func (c *central) add(host int, cost int64) {
	if cost != 0 {
		c.changes = append(c.changes, change{time.Now(), host, cost})
	}
}

// level returns the most tokens that there can be at a time, after all the changes so far.
func (c *central) level(at time.Time) float64 {
	if c.limit.Kind == rules.Strict {
		return c.windowLevel(at, true)
	}
	burst := float64(c.limit.Burst)
	level, last := burst, at
	for _, change := range c.changes {
		level = min(c.refill(level, last, change.at)-float64(change.cost), burst)
		last = change.at
	}
	return c.refill(level, last, at)
}

func (c *central) refill(level float64, from, to time.Time) float64 {
	burst := float64(c.limit.Burst)
	if c.limit.Kind != rules.Quota {
		return min(level+envelope.PerSecond(c.limit.Rate)*max(to.Sub(from).Seconds(), 0), burst)
	}
	for turn := c.limit.Calendar.End(from); !turn.After(to); turn = c.limit.Calendar.End(turn) {
		level = min(level, 0) + burst
	}
	return level
}

// windowLevel has refunds give back the newest tokens, or the oldest. A caller does not say which it means.
func (c *central) windowLevel(at time.Time, refundsNewest bool) float64 {
	var out []time.Time // when each spent token comes back
	comeBack := func(now time.Time) {
		out = slices.DeleteFunc(out, func(back time.Time) bool { return !back.After(now) })
	}
	for _, change := range c.changes {
		comeBack(change.at)
		refunded := min(int(max(-change.cost, 0)), len(out))
		if refundsNewest {
			out = out[:len(out)-refunded]
		} else {
			out = out[refunded:]
		}
		for range change.cost {
			out = append(out, change.at.Add(envelope.Period(c.limit)))
		}
	}
	comeBack(at)
	return float64(c.limit.Burst - int64(len(out)))
}

// blur is how far from the central count's time the leader may date a change.
const blur = 20 * time.Millisecond

// tokens returns the least and the most whole tokens that the count has about now.
func (c *central) tokens() (least, most int64) {
	now := time.Now()
	early, late := c.level(now.Add(-blur)), c.level(now.Add(blur))
	switch c.limit.Kind {
	case rules.Bucket:
		early = c.level(now) - envelope.PerSecond(c.limit.Rate)*blur.Seconds()
	case rules.Strict:
		early = c.windowLevel(now.Add(-blur), false)
	default:
	}
	return max(int64(math.Floor(early)), 0), max(int64(late), 0)
}

// spentElsewhere returns what other hosts have spent in the last span.
func (c *central) spentElsewhere(host int, span time.Duration) (cost int64) {
	for _, change := range c.changes {
		if change.host != host && time.Since(change.at) <= span {
			cost += max(change.cost, 0)
		}
	}
	return cost
}

// awaitsRelease reports whether every permit is in use, so that no wait is sure to be enough.
func (c *central) awaitsRelease() bool {
	return c.limit.Kind == rules.Concurrency && c.level(time.Now()) < 1
}
