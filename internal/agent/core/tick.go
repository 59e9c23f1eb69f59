package core

import (
	"math"
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// Due returns when Tick should next be called.
func (c *Core) Due() time.Duration { return c.agenda.due.At() }

// Tick does what time has made due. It reports whether the server has been
// silent for so long that the stream should be ended.
func (c *Core) Tick(now time.Duration) (silent bool) {
	c.agenda.due.Set(tokens.Forever)
	for e := c.agenda.ringing(now); e != nil; e = c.agenda.ringing(now) {
		e.mu.Lock()
		c.refresh(now, e)
		c.serveQueue(now, e)
		e.mu.Unlock()
	}
	c.mu.Lock()
	c.timeOutAsks(now)
	silent = c.checkSilence(now)
	interval := now >= c.visitAt
	if interval {
		c.endInterval(now)
	}
	next := c.visitAt
	if len(c.stream.timed) == 0 && !c.flushing() && c.stream.opened && !c.closing.Load() && c.agenda.rest() {
		next = max(next, c.stream.sentAt+heartbeat)
	}
	c.agenda.dueBy(next)
	c.mu.Unlock()
	if interval {
		if relay := c.relay.Load(); relay != nil {
			relay.expire(now)
		}
		c.dropIdle(now)
	}
	return silent
}

// triflesPerSecond is how many optimistic keys with trifling usage are reported
// in a second. With more than that, their usage adds up for longer.
const triflesPerSecond = 20_000

func (c *Core) flushing() bool { return len(c.flush)+len(c.trickle) > 0 }

// endInterval has everything that changed reported.
func (c *Core) endInterval(now time.Duration) {
	s := &c.stream
	c.visitAt = now + c.every()
	clock := s.serverClock(now)
	holds := c.visitAll(now)
	if len(c.flush) == 0 {
		c.flush = takeFrom(&c.agenda, &c.agenda.bulk, math.MaxInt)
	}
	if len(c.trickle) == 0 {
		c.trickle = takeFrom(&c.agenda, &c.agenda.trifles, int(triflesPerSecond*c.every()/time.Second))
	}
	if !s.opened {
		return
	}
	// A holder's silence tells the leader that its shares have gone unspent.
	s.visited, s.visitedClock = true, clock
	s.beatDue = s.beatDue || holds || now-s.sentAt >= heartbeat
	if s.beatDue || c.flushing() || c.closing.Load() {
		c.agenda.onReport()
	}
}

// visitAll visits the active entries, and reports whether any has a rate.
func (c *Core) visitAll(now time.Duration) (holds bool) {
	c.lending = false
	c.eachActive(now, func(e *entry) bool {
		stays := c.visit(now, e)
		if e.is(dirty) {
			c.hurry(now, e)
		}
		if h := e.holding(); h != nil {
			holds = holds || h.Limit.Rate > 0
			c.lending = c.lending || h.Lent() != allocator.Share{}
		}
		return stays
	})
	return holds
}

// eachActive calls f with each active entry, locked, and keeps those for which
// it returns true. It needs Core.mu.
func (c *Core) eachActive(now time.Duration, f func(*entry) bool) {
	active := slices.DeleteFunc(takeFrom(&c.agenda, &c.agenda.active, math.MaxInt), func(e *entry) bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		c.refresh(now, e)
		if f(e) {
			return false
		}
		e.flags &^= listedActive
		return true
	})
	c.agenda.mu.Lock()
	defer c.agenda.mu.Unlock()
	c.agenda.active = append(active, c.agenda.active...)
}

// timeOutAsks leaves asks that have waited too long to the outage policies. If
// the server has answered nothing meanwhile, later calls do not wait at all.
func (c *Core) timeOutAsks(now time.Duration) {
	s := &c.stream
	s.forgetAnswered()
	oldest := tokens.Forever
	if len(s.timed) > 0 {
		oldest = s.timed[0].deadline
	}
	c.agenda.mu.Lock()
	if i := slices.IndexFunc(c.agenda.asks, func(call *Call) bool { return !call.standing }); i >= 0 {
		oldest = min(oldest, c.agenda.asks[i].deadline)
	}
	c.agenda.mu.Unlock()
	switch {
	case oldest > now:
		c.agenda.dueBy(oldest)
	case !s.opened || s.waiting && now-s.waitingSince >= AskTimeout/2:
		c.lose(now)
	default:
		c.failAsks(now, func(call *Call) bool { return !call.standing && call.deadline <= now })
		c.agenda.dueBy(now + time.Millisecond)
	}
}

// failAsks decides the chosen asks without the leader. An answer that still
// comes for one is given back.
func (c *Core) failAsks(now time.Duration, chosen func(*Call) bool) {
	var calls []*Call
	pick := func(call *Call) bool {
		if chosen(call) {
			calls = append(calls, call)
			return true
		}
		return false
	}
	c.stream.timed = slices.DeleteFunc(c.stream.timed, func(call *Call) bool { return call == nil || pick(call) })
	c.agenda.mu.Lock()
	c.agenda.asks = slices.DeleteFunc(c.agenda.asks, pick)
	c.agenda.mu.Unlock()
	for _, call := range calls {
		c.lockCall(now, call)
		c.fallBack(now, call)
		call.unlock()
	}
}

// lose marks the leader as gone.
func (c *Core) lose(now time.Duration) {
	first := !c.lost.Load()
	if first {
		c.outages.Add(1)
		c.lost.Store(true)
	}
	c.failAsks(now, func(*Call) bool { return true })
	if first {
		c.visitAll(now)
	}
}

func (c *Core) checkSilence(now time.Duration) (silent bool) {
	s := &c.stream
	giveUpAt := tokens.Forever
	switch {
	case !s.opened:
		if lostAt := c.downAt + AskTimeout; now >= lostAt {
			c.lose(now)
		} else {
			c.agenda.dueBy(lostAt)
		}
		if s.up {
			giveUpAt = max(s.upAt, s.sentAt) + protocol.Lease // The roster may be slow to write.
		}
	case s.waiting:
		giveUpAt = s.waitingSince + c.patience()
	}
	if silent = now >= giveUpAt; silent {
		c.lose(now)
	} else {
		c.agenda.dueBy(giveUpAt)
	}
	return silent
}

// dropChunk is how many entries are looked at between chances for others to
// take Core.mu.
const dropChunk = 256

// dropIdle forgets the entries that are the same as none.
func (c *Core) dropIdle(now time.Duration) {
	for {
		// An opening must see every entry, so they are on the wheel or in
		// c.dropping whenever Core.mu is free.
		c.mu.Lock()
		if len(c.dropping) == 0 {
			c.dropping = c.agenda.dueIdle(now)
		}
		chunk := takeFront(&c.dropping, dropChunk)
		for _, e := range chunk {
			e.mu.Lock()
			c.refresh(now, e)
			if wait := c.untilIdle(now, e); wait > 0 {
				c.agenda.keep(now, wait, e)
			} else {
				e.drop()
			}
			e.mu.Unlock()
		}
		c.mu.Unlock()
		if len(chunk) == 0 {
			return
		}
	}
}

// entries lists every entry. It needs Core.mu.
func (c *Core) entries() []*entry { return append(c.agenda.entries(), c.dropping...) }

// patience is how long a report may go unanswered. It grows with the interval:
// a leader of thousands is slow at times, and their return would slow it more.
func (c *Core) patience() time.Duration {
	return silence + 2*max(c.every()-protocol.DefaultInterval, 0)
}
