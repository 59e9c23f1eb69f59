package core

import (
	"fmt"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// maxLoose is the most adjustments to keys beyond a rule's cap that may wait to be sent.
const maxLoose = 1 << 16

// adjust changes a key's count outside a decision. The cost may exceed the burst.
func (c *Core) adjust(now time.Duration, r Request, change func(*entry)) error {
	if err := r.check(&noLimit); err != nil {
		return err
	}
	r.Cost = 0
	e, err := c.enter(now, &r)
	if e == nil {
		return err
	}
	defer e.mu.Unlock()
	if e.is(loose) && c.agenda.backlog() >= maxLoose {
		return fmt.Errorf("%w: rule %q is past its cap on keys and the leader is not taking reports", ErrInvalid, r.Table.name)
	}
	change(e)
	return nil
}

// Refund gives tokens back.
func (c *Core) Refund(now time.Duration, t *Table, key string, tokens int64) error {
	return c.adjust(now, Request{Table: t, Key: key, Cost: tokens, Verb: Spend}, func(e *entry) {
		c.refund(now, e, tokens)
		if h := e.holding(); h != nil && e.more().queue.total() == 0 {
			c.issueBatch(now, e, 1, fromShare)
		}
	})
}

// refund cancels spending that is not reported yet on the spot, and leaves the
// rest to the leader.
func (c *Core) refund(now time.Duration, e *entry, tokens int64) {
	d := e.more()
	e.view.Level = min(e.view.Level+tokens, e.policy.limit.Burst)
	undone := min(tokens, e.overdraft)
	e.overdraft, tokens = e.overdraft-undone, tokens-undone
	if f := d.fallback; f != nil {
		f.bucket.Level = min(f.bucket.Level+undone, f.limit.Cap)
	}
	if h := d.held; h != nil {
		undone = min(tokens, d.tally.spent)
		undone -= h.Credit(undone)
		d.tally.spent, tokens = d.tally.spent-undone, tokens-undone
		h.spends = h.spends[:0] // Nobody knows which tokens are left, so all count as new.
	}
	if d.blockUntil = 0; tokens > 0 {
		accumulate(&d.tally.refunded, tokens)
		c.publish(now, e)
	}
	c.serveQueue(now, e)
}

// publish reports an adjustment at once, unless the key is busy enough to be
// reported every interval anyway.
func (c *Core) publish(now time.Duration, e *entry) {
	if h := e.holding(); h != nil && h.Limit.Rate > 0 {
		c.note(now, e)
	} else {
		c.hurry(now, e)
	}
}

// Charge spends tokens whether or not they are there. What is lacking becomes
// the key's debt.
func (c *Core) Charge(now time.Duration, t *Table, key string, tokens int64) error {
	return c.adjust(now, Request{Table: t, Key: key, Cost: tokens, Verb: Spend}, func(e *entry) {
		e.want(now, tokens)
		if c.charge(now, e, tokens) && e.more().queue.total() == 0 {
			c.issueBatch(now, e, tokens, fromShare)
		}
	})
}

// charge reports whether the share paid for everything.
func (c *Core) charge(now time.Duration, e *entry, tokens int64) bool {
	if h := e.holding(); h != nil && h.Reserve.Level > 0 {
		paid := min(tokens, h.Reserve.Level)
		c.take(now, e, paid, fromShare)
		if tokens -= paid; tokens == 0 {
			return true
		}
	}
	if tokens > 0 {
		d := e.more()
		accumulate(&d.tally.charged, tokens)
		e.view.Level = max(e.view.Level-tokens, -protocol.MaxCount)
		if d.fallback != nil {
			d.fallback.bucket.Level = max(d.fallback.bucket.Level-tokens, -protocol.MaxCount)
		}
		c.hurry(now, e)
	}
	return false
}

// Pause refuses a key on every host for span.
func (c *Core) Pause(now time.Duration, t *Table, key string, span time.Duration) error {
	if span < 0 || span > protocol.MaxPause {
		return fmt.Errorf("%w: a pause of %v is not between 0 and %v", ErrInvalid, span, protocol.MaxPause)
	}
	return c.adjust(now, Request{Table: t, Key: key, Cost: 0, Verb: Look}, func(e *entry) { c.beginPause(now, e, span) })
}

func (c *Core) beginPause(now time.Duration, e *entry, span time.Duration) {
	if d := e.more(); span > 0 && now+span > d.pausedUntil {
		d.pauseSeq = unsent
		c.pause(now, e, now+span)
		c.hurry(now, e)
	}
}

func (c *Core) pause(now time.Duration, e *entry, until time.Duration) {
	d := e.more()
	news := until-max(d.pausedUntil, now) > c.every() || d.pausedUntil <= now
	d.pausedUntil = until
	if relay := c.relay.Load(); relay != nil && news {
		relay.members.Tell(protocol.Level{Key: e.key(), State: relay.state(now, e)})
	}
	c.serveQueue(now, e)
}

// passOn gives what has come back to the share to whoever waits for it.
func (c *Core) passOn(now time.Duration, e *entry) {
	h := e.holding()
	h.returned += h.Credit(0)
	if held := h.Held(); held.Cap < h.told.Cap || held.Rate < h.told.Rate {
		c.hurry(now, e) // The leader has cut the share, and waits for this.
	} else {
		c.note(now, e)
	}
	c.serveQueue(now, e)
}
