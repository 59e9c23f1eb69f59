package core

import (
	"math"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
)

const (
	// routineWindow is how many items may be unacknowledged before quiet keys hold
	// their usage back. Usage then adds up in its entry, so a slow leader gets
	// fewer, larger counts.
	routineWindow = 4 * protocol.MaxItems
	// minorPerSecond is how many optimistic keys with minor usage are reported in
	// a second. With more than that, their usage adds up for longer.
	minorPerSecond = 20_000
	// closeWait is how long a closing agent waits for answers that it must give back,
	// and a daemon for its processes' shares.
	closeWait = 500 * time.Millisecond
)

// reporter decides what goes into which report. It is guarded by Core.mu.
type reporter struct {
	session *upstream.Session
	host    *host
	asker   *asker
	tickets Tickets
	flushes flushes
	wall    func() time.Duration

	// The entries that have yet to be put into an opening, a routine report, or a closing one.
	opening, routine, minor, closing []*entry
	// heartbeat is set when a report is due even if it is empty.
	heartbeat bool
	// visited is set, with the server's clock then, until all that an interval's
	// visit has found is sent.
	visited      bool
	visitedClock time.Duration

	// lending is set while processes hold parts of some key.
	lending     bool
	closingAt   time.Duration
	drewAtClose bool
	// closingSeq is this stream's closing report, once that is sent. mustLast is
	// set if some slow key's usage would be lost with the leader.
	closingSeq uint64
	mustLast   bool
}

// NextReport returns the next report to send, if there is one. The caller must
// not change it.
func (c *Core) NextReport(now time.Duration) (protocol.Report, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reporter.next(now)
}

func (r *reporter) next(now time.Duration) (protocol.Report, bool) {
	if !r.session.MaySend() {
		return protocol.Report{}, false
	}
	if replay, ok := r.session.NextReplay(now); ok || r.closingSeq != 0 {
		return replay, ok
	}
	d := draft{Report: r.session.Draft(now), room: protocol.MaxItems}
	switch {
	case !r.session.Opened():
		r.addOpening(&d)
	case !r.host.closing.Load() || r.lingers(now):
		d.room -= ticketRoom
		r.asker.addAsks(&d)
		r.addUsages(&d)
		r.flushes.addTo(&d, r.asker.maxAsks > 0)
		d.room += ticketRoom
		r.tickets.addTo(&d)
	default:
		r.addClosing(&d)
	}
	if d.room == protocol.MaxItems && !d.Opened && !d.Closing && !r.heartbeat {
		return protocol.Report{}, false
	}
	r.heartbeat = false
	d.Wall = r.wall()
	r.flushes.noteReport(&d)
	r.session.Send(&d.Report)
	_, endAt := r.session.Deadlines()
	r.host.agenda.due.By(endAt)
	return d.Report, true
}

// openWithEveryKey has a new term's opening look at every entry, for what it remembers.
func (r *reporter) openWithEveryKey() { r.opening = r.host.agenda.everyEntry() }

// beginOpening has any opening mention every holding.
func (r *reporter) beginOpening(now time.Duration) {
	r.host.wakeAll(now)
	r.host.agenda.eachActive(now, func(e *entry) bool {
		if h := e.holding(); h != nil {
			h.forgetStream()
			e.note(now)
			r.opening = append(r.opening, e)
		}
		return true
	})
	r.tickets.beginStream()
	r.host.agenda.onReport()
}

// addOpening tells a server what is held, what was spent and, if it is a new
// leader, what the last one said.
func (r *reporter) addOpening(d *draft) {
	if !r.flushes.addOpening(d) {
		return
	}
	d.Opened = d.addAll(&r.opening, func(e *entry) {
		if p := e.parts.Load(); p != nil && r.session.WantsRecord(p.heard.state.Term) {
			d.addRecord(e)
		}
		if e.is(dirty) && !e.optimistic() {
			d.addUsage(e)
		}
	})
	d.Opened = d.Opened && r.tickets.addTo(d)
}

// endStream has a closing agent say everything again, to whichever server it finds next.
func (r *reporter) endStream() {
	r.heartbeat, r.visited, r.closingSeq = false, false, 0
	r.tickets.endStream()
	r.flushes.endStream()
	if r.host.closing.Load() {
		r.closing = append(r.closing, r.host.agenda.everyEntry()...)
	}
}

// endInterval has everything that changed reported.
func (r *reporter) endInterval(now time.Duration, heartbeatDue bool) {
	agenda := &r.host.agenda
	clock := r.session.ServerClock(now)
	hasRate := r.visit(now)
	if len(r.routine) == 0 {
		r.routine = agenda.take(routine, math.MaxInt)
	}
	if len(r.minor) == 0 {
		r.minor = agenda.take(minor, int(minorPerSecond*r.session.Interval()/time.Second))
	}
	if !r.session.Opened() {
		return
	}
	r.visited, r.visitedClock = true, clock
	r.flushes.endInterval()
	// A holder's silence about a key tells the server that its share has gone unspent.
	r.heartbeat = r.heartbeat || hasRate || heartbeatDue
	if r.heartbeat || r.hasBacklog() || r.tickets.hasNews() || r.host.closing.Load() {
		agenda.onReport()
	}
}

// visit does each active entry's work for an interval, and reports whether any has a rate.
func (r *reporter) visit(now time.Duration) (hasRate bool) {
	agenda := &r.host.agenda
	r.lending = false
	agenda.activeWork.Store(false)
	agenda.eachActive(now, func(e *entry) bool {
		stays := e.visit(now)
		if e.is(dirty) {
			e.hurry(now)
		}
		if stays && !e.parked(now) {
			agenda.rouse()
		}
		h := e.holding()
		hasRate = hasRate || h.hasRate()
		r.lending = r.lending || h != nil && h.book.Lent() != allocator.Share{}
		return stays
	})
	return hasRate
}

func (r *reporter) hasBacklog() bool { return r.hasQuietUsage() || r.flushes.hasWork() }

func (r *reporter) hasQuietUsage() bool { return len(r.routine)+len(r.minor) > 0 }

// addUsages adds urgent usage, then as much of the quiet keys' as the server can take.
func (r *reporter) addUsages(d *draft) {
	if r.host.memory.windowFull() {
		return
	}
	room := d.room
	entries := r.host.agenda.take(urgent, room)
	d.addListed(entries, urgent)
	if r.visited && len(entries) < room {
		r.visited = false
		d.Complete, d.Lag = true, d.Clock-r.visitedClock
	}
	for r.session.Unacked() < routineWindow && d.room > 0 && r.hasQuietUsage() {
		d.addListed(fifo.Take(&r.routine, d.room), routine)
		d.addListed(fifo.Take(&r.minor, d.room), minor)
	}
}

func (r *reporter) beginClosing(now time.Duration) {
	r.closingAt, r.drewAtClose = now, r.flushes.unsettled()
	r.closing = r.host.agenda.everyEntry()
}

// lingers reports whether a closing agent still waits for something that it must return.
func (r *reporter) lingers(now time.Duration) bool {
	return (r.lending || r.flushes.unsettled() || len(r.asker.sent) > 0) && now < r.closingAt+closeWait
}

// addClosing returns every share, and hands over whatever only this agent remembers.
func (r *reporter) addClosing(d *draft) {
	if !r.tickets.addTo(d) {
		return
	}
	if r.drewAtClose {
		r.closing, r.drewAtClose = r.host.agenda.everyEntry(), false // The last draws' levels have made more.
	}
	// Untracked entries are only on the urgent list.
	r.closing = append(r.closing, r.host.agenda.take(urgent, math.MaxInt)...)
	r.flushes.begin(d.Sent)
	d.room -= protocol.MaxSubscriptions
	d.Closing = r.flushes.addLots(d, math.MaxInt) && d.addAll(&r.closing, func(e *entry) {
		e.unlist(urgent)
		p, room := e.parts.Load(), d.room
		if e.is(dirty) || p != nil && (p.holding != nil || p.unreported.refused > 0) {
			d.addUsage(e)
		}
		if p != nil && r.session.ToLeader() && p.heard.onlyHere(e.limit(), r.session) {
			d.addRecord(e)
		}
		r.mustLast = r.mustLast || d.room < room && protocol.Slow(e.limit())
	})
	d.room += protocol.MaxSubscriptions
	if d.Closing {
		r.flushes.end(d)
		r.closingSeq = d.Seq
	}
}

// done reports whether a closing agent may stop.
func (r *reporter) done() bool {
	return r.closingSeq != 0 && r.session.Answered() && (!r.mustLast || r.session.Durable(r.closingSeq))
}
