package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/base/schedule"
)

// Due says when Tick should next be called.
func (c *Core) Due() *schedule.Due { return c.host.agenda.due }

// Tick does what time has made due. It reports whether the server has been
// silent for so long that the stream should be ended.
func (c *Core) Tick(now time.Duration) (silent bool) {
	agenda := &c.host.agenda
	agenda.due.Clear()
	for e := agenda.ringing(now); e != nil; e = agenda.ringing(now) {
		e.with(now, func() { e.serveWaiters(now) })
	}
	silent, intervalEnded := c.tickSession(now)
	if intervalEnded {
		if relay := c.host.relay.Load(); relay != nil {
			relay.expire(now)
		}
		for c.dropSomeIdle(now) {
		}
	}
	c.scheduleInterval()
	return silent
}

func (c *Core) tickSession(now time.Duration) (silent, intervalEnded bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.asker.overdue(now) {
		if c.session.Unresponsive(now) {
			c.lose(now) // Later calls do not wait at all.
		} else {
			c.asker.failOverdue(now)
		}
	}
	lostAt, endAt := c.session.Deadlines()
	if now >= min(lostAt, endAt) {
		c.lose(now)
	}
	for _, deadline := range [...]time.Duration{lostAt, endAt} {
		if deadline > now {
			c.Due().By(deadline)
		}
	}
	intervalEnded = now >= c.intervalAt
	if intervalEnded {
		c.intervalAt = now + c.session.Interval()
		c.reporter.endInterval(now, !c.config.InProcess && now >= c.session.HeartbeatAt())
	}
	return now >= endAt, intervalEnded
}

// scheduleInterval lets an agent with nothing to do rest until its next
// heartbeat or, without heartbeats, until it can drop an entry.
func (c *Core) scheduleInterval() {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := c.intervalAt
	busy := c.asker.waiting() || c.reporter.hasBacklog() || !c.session.Opened() || c.host.closing.Load()
	switch {
	case busy || !c.host.agenda.rest():
	case c.config.InProcess:
		next = max(next, c.host.agenda.nextIdle())
	default:
		next = max(next, c.session.HeartbeatAt())
	}
	c.Due().By(next)
}

// lose marks the leader as gone, and leaves every ask to the outage policies.
func (c *Core) lose(now time.Duration) {
	news := c.session.Lose()
	c.asker.failAll(now)
	if news {
		c.reporter.visit(now)
	}
}

// dropSomeIdle forgets some entries that are the same as none, and reports whether
// there may be more. It holds Core.mu, so that an opening misses no entry.
func (c *Core) dropSomeIdle(now time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := c.host.agenda.takeIdle(now)
	for _, e := range entries {
		e.with(now, func() {
			if wait := e.untilIdle(now, &c.session); wait > 0 {
				c.host.agenda.keep(now, wait, e)
			} else {
				e.drop()
			}
		})
	}
	return len(entries) > 0
}
