package core

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// bulkWindow is how many items may be unacknowledged before quiet keys hold
	// their usage back, and hardWindow before all keys do. Usage then adds up in
	// its entry, so a slow leader gets fewer, larger counts.
	bulkWindow = 4 * protocol.MaxItems
	hardWindow = 1 << 18
	// closeWait is how long a closing daemon waits for its processes' shares.
	closeWait = 500 * time.Millisecond
)

func items(r *protocol.Report) int { return len(r.Usages) + len(r.Records) }

// NextReport returns the next report to send, if there is one. The caller must
// not change it.
func (c *Core) NextReport(now time.Duration) (protocol.Report, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.stream
	if !s.seated || c.closed {
		return protocol.Report{}, false
	}
	if replay := takeFront(&s.replay, 1); len(replay) > 0 {
		return replay[0], true
	}
	c.seq++
	b := builder{core: c, now: now, room: protocol.MaxItems}
	b.report = protocol.Report{Seq: c.seq, Term: c.shareTerm, Sent: now, Clock: s.serverClock(now), Grants: s.grants}
	switch {
	case !s.opened:
		b.addOpening()
	case c.closing.Load():
		b.addClosing()
	default:
		b.addAsks()
		b.addUsages()
	}
	r := &b.report
	if b.room == protocol.MaxItems && !r.Opened && !r.Closing && !s.beatDue {
		c.seq--
		return protocol.Report{}, false
	}
	if !s.waiting {
		s.waiting, s.waitingSince = true, now
		c.agenda.dueBy(now + silence)
	}
	s.sentAt, s.beatDue = now, false
	c.retain(r)
	return *r, true
}

// retain keeps a report's counts until they are acknowledged.
func (c *Core) retain(r *protocol.Report) {
	// Of a run of empty reports the first is enough to restart acknowledgement.
	if last := len(c.unacked) - 1; items(r) == 0 && last >= 0 {
		return
	}
	c.unackedItems += items(r)
	c.unacked = append(c.unacked, protocol.Report{
		Seq: r.Seq, Term: r.Term, Clock: r.Clock, Replay: true, Records: r.Records, Usages: r.Usages,
	})
}

// builder fills one report.
type builder struct {
	core   *Core
	now    time.Duration
	report protocol.Report
	room   int
}

// addUsage adds a locked entry's usage.
func (b *builder) addUsage(e *entry) {
	b.report.Usages = append(b.report.Usages, b.core.usage(b.now, e))
	b.room--
}

// addRecord adds what a locked entry remembers of its key.
func (b *builder) addRecord(e *entry) {
	d := e.detail.Load()
	b.report.Records = append(b.report.Records, protocol.Record{
		Key: e.key(), State: d.seen, Age: tokens.AtLeast(max(b.now-d.seenAt, 0)),
	})
	d.seenSeq = b.report.Seq
	b.room--
}

// addOpening tells a server what is held, what was spent and, if it is a new
// leader, what the last one said.
func (b *builder) addOpening() {
	c := b.core
	for len(c.opening) > 0 && b.room >= 2 {
		e := takeFront(&c.opening, 1)[0]
		e.mu.Lock()
		c.refresh(b.now, e)
		if d := e.detail.Load(); d != nil && c.term > 0 && c.term != c.shareTerm && d.seen.Term > 0 && d.seen.Term != c.term {
			b.addRecord(e)
		}
		if e.is(dirty) && !e.optimistic() {
			b.addUsage(e)
		}
		e.mu.Unlock()
	}
	if len(c.opening) == 0 {
		b.report.Opened, c.stream.opened, c.shareTerm = true, true, c.term
	}
}

// addAsks adds cancels, and asks after the usage of their keys.
func (b *builder) addAsks() {
	c := b.core
	s := &c.stream
	for _, call := range takeFrom(&c.agenda, &c.agenda.cancels, b.room/2) {
		if s.asks[call.id] == call {
			p := &call.parts[0]
			b.report.Cancels = append(b.report.Cancels, protocol.Cancel{ID: call.id, Key: protocol.Key{Rule: p.Table.name, Name: p.Key}})
			b.room--
		}
	}
	for {
		calls := takeFrom(&c.agenda, &c.agenda.asks, b.room/(2*protocol.MaxParts))
		if len(calls) == 0 {
			return
		}
		b.report.Asks = slices.Grow(b.report.Asks, len(calls))
		parts := make([]protocol.Part, 0, len(calls))
		for _, call := range calls {
			parts = b.addAsk(call, parts)
		}
	}
}

// addAsk takes the ask's parts from the spare capacity of parts.
func (b *builder) addAsk(call *Call, parts []protocol.Part) []protocol.Part {
	c := b.core
	c.lockCall(b.now, call)
	defer call.unlock()
	if call.finished {
		return parts
	}
	for i := range call.parts {
		p := &call.parts[i]
		if p.asked = p.source == fromLeader; !p.asked {
			continue
		}
		d := p.entry.more()
		warm := d.meter.warm() && ledger.Shareable(p.entry.policy.limit)
		news := (d.held != nil || warm || d.tally.refused > 0) && d.askedSeq != c.seq
		if d.askedSeq = c.seq; (news || p.entry.is(dirty)) && c.unackedItems < hardWindow {
			b.addUsage(p.entry)
		}
		parts = append(parts, protocol.Part{Key: p.entry.key(), Cost: p.Cost})
		b.room--
	}
	c.nextAsk++
	call.id, call.sentAt = c.nextAsk, b.now
	ask := protocol.Ask{ID: call.id, Parts: parts[:len(parts):len(parts)]}
	if call.standing {
		ask.Patience = max(call.deadline-b.now, time.Microsecond)
	} else {
		c.stream.timed = append(c.stream.timed, call)
	}
	c.stream.asks[call.id] = call
	b.report.Asks = append(b.report.Asks, ask)
	return parts[len(parts):]
}

// addUsages adds urgent usage, then as much of the quiet keys' as the server can take.
func (b *builder) addUsages() {
	c := b.core
	s := &c.stream
	if c.unackedItems >= hardWindow {
		return
	}
	room := b.room
	urgent := takeFrom(&c.agenda, &c.agenda.urgent, room)
	b.addEach(urgent, listedUrgent)
	if s.visited && len(urgent) < room {
		s.visited, b.report.Complete, b.report.Lag = false, true, b.report.Clock-s.visitedClock
	}
	for c.unackedItems < bulkWindow && b.room > 0 && c.flushing() {
		b.addEach(takeFront(&c.flush, b.room), listedBulk)
		b.addEach(takeFront(&c.trickle, b.room), listedTrifle)
	}
}

func (b *builder) addEach(entries []*entry, list flags) {
	b.report.Usages = slices.Grow(b.report.Usages, len(entries))
	for _, e := range entries {
		e.mu.Lock()
		if e.flags &^= list; e.is(dirty) {
			b.core.refresh(b.now, e)
			b.addUsage(e)
		}
		e.mu.Unlock()
	}
}

// addClosing returns every share, and hands over whatever only this agent remembers.
func (b *builder) addClosing() {
	c := b.core
	if c.lending && b.now < c.closingAt+closeWait {
		b.addUsages()
		return
	}
	for len(c.farewell) > 0 && b.room >= 2 {
		e := takeFront(&c.farewell, 1)[0]
		e.mu.Lock()
		c.refresh(b.now, e)
		d := e.detail.Load()
		if e.is(dirty) || e.holding() != nil {
			b.addUsage(e)
		}
		if d != nil && c.term > 0 && d.seen.Term > 0 && (c.durable < d.seenSeq || !ledger.Slow(e.policy.limit)) {
			b.addRecord(e)
		}
		e.mu.Unlock()
	}
	b.report.Closing = len(c.farewell) == 0
	c.closed = b.report.Closing
}

// Close fails the waiters and has every share returned. The driver goes on
// sending reports until the server ends the stream.
func (c *Core) Close(now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing.Swap(true) {
		return
	}
	c.agenda.mu.Lock()
	c.agenda.closed = true
	c.agenda.mu.Unlock()
	c.closingAt, c.farewell = now, append(c.entries(), takeFrom(&c.agenda, &c.agenda.urgent, hardWindow)...)
	c.failAsks(now, func(*Call) bool { return true })
	c.eachActive(now, func(e *entry) bool {
		if e.holding() != nil {
			c.giveUp(now, e)
		}
		return true
	})
	c.visitAll(now)
	c.agenda.onReport()
}

// Closed reports whether the last report has been given out.
func (c *Core) Closed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}
