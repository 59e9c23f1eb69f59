package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// Apply takes an update, and keeps only its rules. After an error the stream must be ended.
func (c *Core) Apply(now time.Duration, update *protocol.Update) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	newTerm, err := c.session.Hear(now, update)
	if err != nil {
		return err
	}
	if newTerm {
		c.reporter.openWithEveryKey()
	}
	c.applyNotices(now, update.Notices)
	if update.Rules != nil {
		c.applyRules(now, update)
	}
	if c.Rules() == nil {
		return nil
	}
	if c.session.Seat(update.Seats) {
		c.reporter.beginOpening(now)
	}
	echo := c.session.Echo()
	c.applyEcho(now, update)
	if update.Replay {
		c.session.Replay()
		c.host.agenda.onReport()
	}
	c.asker.maxAsks = update.MaxAsks
	c.asker.applyAnswers(now, update.Answers)
	for i := range update.Grants {
		c.applyGrant(now, &update.Grants[i])
	}
	for i := range update.Levels {
		c.applyLevel(now, &update.Levels[i])
	}
	for i := range update.Tickets {
		c.Tickets().hear(echo, &update.Tickets[i])
	}
	if c.session.Acknowledge(update) && c.reporter.hasBacklog() {
		c.host.agenda.onReport()
	}
	c.reporter.flushes.followRenewal()
	if relay := c.host.relay.Load(); relay != nil {
		relay.follow()
	}
	if c.host.closing.Load() {
		c.host.agenda.onReport() // It may have waited for these answers.
	}
	if c.reporter.done() {
		c.closed.Store(true)
	}
	return nil
}

func (c *Core) applyRules(now time.Duration, update *protocol.Update) {
	if c.Rules() == nil {
		c.session.GotFirstRules(now)
	}
	c.setRules(now, update.Rules)
	c.reporter.visit(now)
}

func (c *Core) applyEcho(now time.Duration, update *protocol.Update) {
	leaseUntil, answered := c.session.TakeEcho(now, update)
	if !answered {
		return
	}
	if current := c.session.CurrentLeaseUntil(); leaseUntil > current && now >= current {
		c.host.wakeAll(now)
		c.reporter.visit(now) // Shares that have run out must not come back to life.
	}
	c.session.Renew(leaseUntil)
	if c.session.TooFar() {
		c.lose(now)
	} else if c.session.Regain() {
		c.reporter.visit(now)
	}
}

func (c *Core) applyGrant(now time.Duration, grant *protocol.Grant) {
	c.session.CountGrant()
	t := c.anyTable(grant.Key.Rule)
	if t == nil {
		return
	}
	if !t.with(now, grant.Key.Name, func(e *entry) { e.applyGrant(now, grant) }) {
		// The key has no limit now, but the server still needs an answer.
		e := newEntry(now, grant.Key.Name, t.own.Load(), untracked)
		e.with(now, func() { e.hurry(now) })
	}
}

// applyLevel takes a level that came without an ask.
func (c *Core) applyLevel(now time.Duration, level *protocol.Level) {
	t := c.anyTable(level.Key.Rule)
	if t == nil {
		return
	}
	t.with(now, level.Key.Name, func(e *entry) {
		e.unconfirmed = max(e.unconfirmed-level.Counted, 0)
		e.hear(now, &c.session, &level.State)
		if e.holding().lends() {
			e.wake() // Its processes must hear of it.
		}
		if e.optimistic() {
			e.serveWaiters(now)
		}
	})
}

// Disconnected ends the stream. Its asks go out again on the next one.
func (c *Core) Disconnected(now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session.Disconnect(now) {
		c.asker.sendAgain()
		c.reporter.endStream()
	}
}
