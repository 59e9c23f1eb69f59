package tokens

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// exactPeriods is how far ahead a wait follows the calendar, which is past the
// largest debt. Only a long queue wants more.
const exactPeriods = 2 * debtBursts

// longestPeriod allows for daylight saving.
var longestPeriod = [...]time.Duration{
	rules.Hour: 2 * time.Hour, rules.Day: 26 * time.Hour, rules.Week: 8 * 24 * time.Hour, rules.Month: 32 * 24 * time.Hour,
}

// calendar is the kind of a quota: all tokens come back when the calendar turns.
type calendar struct {
	left int64
	// turnsAt is in Unix seconds.
	turnsAt int64
}

func periodEnd(limit *rules.Limit, wall time.Duration) int64 {
	return limit.Calendar.End(time.Unix(0, int64(wall))).Unix()
}

func sinceEpoch(unix int64) time.Duration { return time.Duration(unix) * time.Second }

func (c *calendar) level() int64 { return c.left }

func (c *calendar) advance(at Moment, limit *rules.Limit) {
	if sinceEpoch(c.turnsAt)-at.Wall > 2*longestPeriod[limit.Calendar.Unit] {
		c.turnsAt = periodEnd(limit, at.Wall) // The wall clock was ahead, and has been put right.
	}
	for int64(at.Wall/time.Second) >= c.turnsAt {
		c.left = min(c.left, 0) + limit.Burst
		if c.left < limit.Burst && limit.Burst > 0 {
			c.turnsAt = periodEnd(limit, sinceEpoch(c.turnsAt)) // Each period repays one quota of debt.
		} else {
			c.turnsAt = periodEnd(limit, at.Wall)
		}
	}
}

// charge counts late news in the present period, since the last one's count is gone.
func (c *calendar) charge(_ *rules.Limit, amount int64, _ time.Duration, floor int64) int64 {
	amount, leftOut := takeDownTo(c.left, floor, amount)
	c.left -= amount
	return leftOut
}

func (c *calendar) refund(at Moment, limit *rules.Limit, amount int64, when time.Duration) {
	if periodEnd(limit, at.Wall-(at.Now-when)) >= c.turnsAt {
		c.left = min(c.left+amount, limit.Burst)
	}
}

func (c *calendar) until(at Moment, limit *rules.Limit, level int64) time.Duration {
	if limit.Burst == 0 {
		return Forever
	}
	periods := (level-c.left-1)/limit.Burst + 1
	end := c.turnsAt
	for range min(periods, exactPeriods) - 1 {
		end = periodEnd(limit, sinceEpoch(end))
	}
	return sinceEpoch(end) - at.Wall
}

func (c *calendar) untilBack(at Moment, _ *rules.Limit) time.Duration {
	return sinceEpoch(c.turnsAt) - at.Wall
}

func (c *calendar) edit(at Moment, from, to *rules.Limit) {
	c.left = AfterEdit(c.left, from.Burst, to.Burst)
	if from.Calendar != to.Calendar {
		c.turnsAt = periodEnd(to, at.Wall)
	}
}

func (c *calendar) inherit(at Moment, limit *rules.Limit, past *Past, floor int64) int64 {
	then := calendar{left: max(past.Level, -debtBursts*max(past.Burst, limit.Burst)), turnsAt: c.turnsAt}
	if past.TurnsAt != 0 {
		// The last leader's wall clock may have turned the calendar already.
		then.turnsAt = min(past.TurnsAt, periodEnd(limit, sinceEpoch(c.turnsAt)))
	}
	old := *limit
	old.Burst = past.Burst
	then.advance(at, &old)
	spent := past.Burst - then.left
	if spent == 0 {
		return 0
	}
	c.turnsAt = max(c.turnsAt, then.turnsAt)
	return c.charge(limit, max(spent+past.Since-(limit.Burst-c.left), 0), at.Now, floor)
}

func (c *calendar) describe(_ *rules.Limit, snapshot *Snapshot) { snapshot.TurnsAt = c.turnsAt }

func (c *calendar) clone(*steady) kind { return &calendar{left: c.left, turnsAt: c.turnsAt} }
