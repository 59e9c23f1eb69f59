package core

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// ErrOldTerm says that a server leads a term that has been superseded.
var ErrOldTerm = errors.New("the server's term has been superseded")

// session is what outlasts a stream. It is guarded by Core.mu.
type session struct {
	// term is the server's, and shareTerm the one whose leader has counted this
	// agent's shares. They differ until an opening has been sent.
	term, shareTerm int64
	heardAt, downAt time.Duration

	seq, acked, durable uint64
	// unacked reports are sent again on a new stream, so that no usage is lost.
	unacked      []protocol.Report
	unackedItems int

	nextAsk uint64
	// opening lists the entries that the server has yet to hear of.
	opening []*entry
	// flush and trickle list the quiet and the trifling entries whose turn has come.
	flush, trickle []*entry
	// dropping lists the entries that are being considered for dropping.
	dropping  []*entry
	visitAt   time.Duration
	closingAt time.Duration
	// farewell lists the entries that a closing agent has yet to report, and
	// lending is set while processes hold parts of them.
	farewell        []*entry
	lending, closed bool
}

// stream is the state of one connection.
type stream struct {
	up, seated, opened bool
	upAt               time.Duration
	// clock is the server's, as read at the local time clockAt.
	clock, clockAt time.Duration
	grants         uint64
	asks           map[uint64]*Call
	// timed lists the asks that can time out, oldest first.
	timed  []*Call
	replay []protocol.Report

	sentAt, echo time.Duration
	// waitingSince is when the oldest unanswered report was sent.
	waitingSince time.Duration
	waiting      bool
	beatDue      bool
	// visited is set, with the server's clock then, while the reports of an
	// interval's visit are being sent.
	visited      bool
	visitedClock time.Duration
}

func (s *stream) serverClock(now time.Duration) time.Duration {
	return s.clock + tokens.AtLeast(max(now-s.clockAt, 0))
}

// forgetAnswered leaves an unanswered ask, or none, at the front of timed.
func (s *stream) forgetAnswered() {
	for len(s.timed) > 0 && s.asks[s.timed[0].id] != s.timed[0] {
		s.timed[0], s.timed = nil, s.timed[1:]
	}
}

// Apply takes an update, and keeps only its rules and seats. After an error the stream must be ended.
func (c *Core) Apply(now time.Duration, update *protocol.Update) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.stream
	if !s.up {
		if err := c.greet(now, update.Term); err != nil {
			return err
		}
		s.clock, s.clockAt = update.Clock, now
	}
	// The update that came fastest says the most about the server's clock.
	c.heardAt, s.clock, s.clockAt = now, max(update.Clock, s.serverClock(now)), now
	c.interval.Store(int64(min(max(update.Interval, time.Millisecond), heartbeat)))
	if update.Rules != nil {
		if c.book.Load() == nil {
			c.downAt = now // The first calls may wait for the opening.
			c.lost.Store(false)
		}
		c.setRules(now, update.Rules)
		c.visitAll(now)
	}
	if c.book.Load() == nil {
		return nil
	}
	c.takeSeats(now, update.Seats)
	c.renew(now, update)
	if update.Replay {
		s.replay = slices.Clone(c.unacked)
		c.agenda.onReport()
	}
	for i := range update.Answers {
		c.applyAnswer(now, &update.Answers[i])
	}
	s.forgetAnswered()
	for i := range update.Grants {
		grant := &update.Grants[i]
		s.grants++
		if t := c.book.Load().tables[grant.Key.Rule]; t != nil {
			c.grant(now, t, grant)
		}
	}
	for i := range update.Levels {
		c.applyLevel(now, &update.Levels[i])
	}
	c.acknowledge(update)
	if relay := c.relay.Load(); relay != nil {
		relay.follow()
	}
	return nil
}

func (c *Core) grant(now time.Duration, t *Table, grant *protocol.Grant) {
	e := c.lock(now, t, grant.Key.Name)
	if e == nil {
		// The key has no limit now, but the leader still needs an answer.
		e = newEntry(now, grant.Key.Name, t.own.Load(), loose)
		e.mu.Lock()
	}
	defer e.mu.Unlock()
	if e.is(loose) {
		c.hurry(now, e)
	} else {
		c.applyGrant(now, e, grant)
	}
}

// greet begins a stream. An agent follows the highest term, and forgets it once
// that term's leases have ended, since a restored etcd can count from lower.
func (c *Core) greet(now time.Duration, term int64) error {
	if 0 < term && term < c.term && now-c.heardAt < protocol.Lease {
		return ErrOldTerm
	}
	if term != c.term {
		if term < 0 || c.term < 0 {
			c.leaseUntil.Store(0) // Only leaders take over each other's shares.
		}
		c.term, c.durable = term, 0
		c.era.Add(1)
		for i := range c.unacked {
			c.unackedItems -= len(c.unacked[i].Records)
			c.unacked[i].Records = nil // The opening repeats those that matter.
		}
		c.opening = c.entries()
	}
	c.stream = stream{up: true, upAt: now, asks: map[uint64]*Call{}, echo: math.MinInt64}
	c.shedUntil.Store(0)
	return nil
}

// takeSeats notes the agent's place. The first one starts the opening.
func (c *Core) takeSeats(now time.Duration, seats []protocol.Seat) {
	if len(seats) == 0 {
		return
	}
	if old := c.seats.Load(); old == nil || !slices.Equal(*old, seats) {
		c.seats.Store(&seats)
		peers := uint64(1)
		for _, seat := range seats {
			peers = min(peers*uint64(min(max(seat.Count, 1), protocol.MaxAgents)), 1<<32)
		}
		c.peers.Store(peers)
	}
	if s := &c.stream; !s.seated {
		s.seated, s.replay = true, slices.Clone(c.unacked)
		c.eachActive(now, func(e *entry) bool {
			if h := e.holding(); h != nil {
				h.capped, h.returned = false, 0
				c.note(now, e)
				c.opening = append(c.opening, e)
			}
			return true
		})
		c.agenda.onReport()
	}
}

// renew takes an update's echo, which shows that the server hears this agent.
func (c *Core) renew(now time.Duration, update *protocol.Update) {
	s := &c.stream
	if !s.seated || update.Echo <= s.echo || update.Echo < s.upAt || update.Echo > s.sentAt {
		return
	}
	s.echo = update.Echo
	s.waiting, s.waitingSince = s.echo < s.sentAt, now
	if until := update.Echo + min(update.Lease, protocol.Lease); update.Lease > 0 && !c.leased(until) {
		if !c.leased(now) {
			c.visitAll(now) // Shares that have run out must not come back to life.
		}
		c.leaseUntil.Store(int64(until))
	}
	if s.opened && c.lost.Swap(false) {
		c.visitAll(now)
	}
}

func (c *Core) acknowledge(update *protocol.Update) {
	c.acked, c.durable = max(c.acked, min(update.Acked, c.seq)), max(c.durable, update.Durable)
	done := 0
	for ; done < len(c.unacked) && c.unacked[done].Seq <= c.acked; done++ {
		c.unackedItems -= items(&c.unacked[done])
	}
	clear(takeFront(&c.unacked, done))
	if done > 0 && c.flushing() {
		c.agenda.onReport()
	}
}

// Disconnected ends the stream. Its asks go out again on the next one.
func (c *Core) Disconnected(now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stream.up {
		return
	}
	calls := c.sentAsks()
	c.stream = stream{}
	c.downAt = now
	c.agenda.mu.Lock()
	c.agenda.asks, c.agenda.cancels = append(calls, c.agenda.asks...), nil
	c.agenda.rouse()
	c.agenda.mu.Unlock()
}

// sentAsks lists the unanswered asks, oldest first.
func (c *Core) sentAsks() []*Call {
	calls := make([]*Call, 0, len(c.stream.asks))
	for _, call := range c.stream.asks {
		calls = append(calls, call)
	}
	slices.SortFunc(calls, func(a, b *Call) int { return int(a.id - b.id) })
	return calls
}

// Connected reports whether a server has this agent's opening and answers it.
func (c *Core) Connected() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stream.opened && c.stream.echo >= c.stream.upAt && !c.lost.Load()
}
