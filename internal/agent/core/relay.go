package core

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Relay makes a daemon the server of its host's processes. To them it is a
// leader whose limit is the host's share; to the leader they are one agent.
type Relay struct {
	core     *Core
	term     int64
	members  session.Members
	serial   atomic.Uint64
	waiting  waitingAsks
	renewals renewals
	relayed  relayedLots
	// permitsCameAt is when a process last arrived with permits in use.
	permitsCameAt atomic.Int64

	mu    sync.Mutex // orders joins and changes of rules and seats
	rules *rules.Set
	seats []protocol.Seat
}

// Relay returns the core's relay. id tells this daemon from its successor.
func (c *Core) Relay(id protocol.AgentID) *Relay {
	c.host.relay.CompareAndSwap(nil, &Relay{core: c, term: -1 - int64(id>>2)})
	return c.host.relay.Load()
}

// Join implements session.Server.
func (r *Relay) Join(now time.Duration, hello protocol.Hello, notify func()) (*session.Link, error) {
	if r.core.host.closing.Load() {
		return nil, ration.ErrClosed
	}
	r.follow()
	r.mu.Lock()
	defer r.mu.Unlock()
	first := protocol.Update{Term: r.term, Interval: r.core.session.Interval(), Rules: r.rules}
	link, err := r.members.Join(now, hello, first, notify)
	r.seat()
	return link, err
}

// Report implements session.Server.
func (r *Relay) Report(now time.Duration, link *session.Link, report *protocol.Report) error {
	if link.Opening() && slices.ContainsFunc(report.Usages, func(u protocol.Usage) bool { return u.InUse > 0 }) {
		r.permitsCameAt.Store(int64(now))
	}
	if report.Closing {
		r.core.host.agenda.rouse() // The next interval lets the process go.
	}
	if err := link.Take(now, report, relayHandler{r}); err != nil {
		return err
	}
	if report.ConcernsAllowances() {
		r.renewals.add(link, report.Seq, &r.core.reporter.flushes.begun)
		r.core.host.agenda.rouse()
	}
	return nil
}

// follow passes the daemon's rules and seat on to the processes.
func (r *Relay) follow() {
	r.mu.Lock()
	defer r.mu.Unlock()
	set, seats := r.core.Rules(), r.core.session.Seats()
	if set == r.rules && slices.Equal(seats, r.seats) {
		return
	}
	if set != r.rules {
		for _, m := range r.members.All() {
			m.Link().SetRules(set)
		}
	}
	r.rules, r.seats = set, seats
	r.seat()
}

func (r *Relay) seat() {
	if r.seats == nil || r.rules == nil {
		return
	}
	members := r.members.All()
	for i, m := range members {
		m.Link().SetSeats(append(slices.Clone(r.seats), protocol.Seat{Position: i, Count: len(members)}))
	}
}

// expire takes back what dead processes held, and drops their waiters.
func (r *Relay) expire(now time.Duration) {
	r.expireMembers(now)
	for _, call := range r.waiting.takeEnded() {
		r.core.Abandon(now, call)
	}
}

func (r *Relay) expireMembers(now time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	gone := r.members.Expire(now, relayHandler{r})
	if len(gone) == 0 {
		return
	}
	flushes := &r.core.reporter.flushes
	for _, t := range flushes.tables.All() {
		for _, m := range gone {
			t.subscription.lent.Expire(m)
		}
		flushes.hurry()
	}
	r.seat()
}

// state is what a daemon tells its processes of a key. It has no term, since
// the daemon remembers the leader's word for them.
func (r *Relay) state(now time.Duration, e *entry) protocol.State {
	snapshot := tokens.Snapshot{Level: e.view.Level, Progress: e.view.Progress(e.limit().Rate), Burst: e.limit().Burst}
	return protocol.State{Serial: r.serial.Add(1), Snapshot: snapshot, Pause: e.paused(now)}
}

func (r *Relay) tellEveryone(now time.Duration, e *entry) {
	r.members.Tell(protocol.Level{Key: e.key(), State: r.state(now, e)})
}
