package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/share"
)

// asker has the asks of one stream that await their answers. It is guarded by Core.mu.
type asker struct {
	session *upstream.Session
	agenda  *agenda
	flushes *flushes

	lastID uint64
	sent   map[uint64]*Call
	// timed lists the asks that can time out, oldest first.
	timed   []*Call
	latency askLatency
	// unanswered counts the asks in sent that have no patience. An overloaded
	// server limits them to maxAsks.
	unanswered, maxAsks int
}

// addAsks adds cancels to a report, and asks after the usage of their keys.
func (a *asker) addAsks(d *draft) {
	for _, call := range a.agenda.takeCancels(d.room / 2) {
		if a.sent[call.id] == call {
			p := &call.parts[0]
			d.Cancels = append(d.Cancels, protocol.Cancel{ID: call.id, Key: protocol.Key{Rule: p.Table.name, Name: p.Key}})
			d.room--
		}
	}
	const mostItemsPerAsk = 2 * protocol.MaxParts
	for {
		calls := a.agenda.takeAsks(d.room / mostItemsPerAsk)
		if len(calls) == 0 {
			return
		}
		d.Asks = slices.Grow(d.Asks, len(calls))
		room := make([]protocol.Part, 0, len(calls))
		for _, call := range calls {
			room = a.addAsk(d, call, room)
		}
	}
}

// addAsk takes the ask's parts from the spare capacity of room, and returns what is left of that.
func (a *asker) addAsk(d *draft, call *Call, room []protocol.Part) []protocol.Part {
	call.lock(d.Sent)
	defer call.unlock()
	if !call.forWaiters && a.maxAsks > 0 && a.unanswered >= a.maxAsks {
		call.decideWithoutServer(d.Sent)
	}
	if call.finished {
		return room
	}
	for i := range call.parts {
		p := &call.parts[i]
		p.reason = p.findReason(d.Sent)
		p.asked = p.source == fromServer
		if !p.asked {
			continue
		}
		p.entry.wishForStock(d.Sent, p.Cost)
		if p.entry.hasNewsFor(d.Seq) && !p.entry.host().memory.windowFull() {
			d.addUsage(p.entry)
		}
		a.flushes.noteAsk(d.Sent, p.entry, p.Cost)
		room = append(room, protocol.Part{Key: p.entry.key(), Cost: p.Cost})
		d.room--
	}
	a.lastID++
	call.id, call.sentAt = a.lastID, d.Sent
	ask := protocol.Ask{ID: call.id, Parts: slices.Clip(room)}
	if call.forWaiters {
		ask.Patience = max(call.deadline-d.Sent, time.Microsecond)
	} else {
		a.timed = append(a.timed, call)
		a.unanswered++
	}
	a.sent[call.id] = call
	d.Asks = append(d.Asks, ask)
	return room[len(room):]
}

// hasNewsFor reports whether an ask in the report numbered seq should bring the
// key's usage. Once a report is enough to show a share or demand.
func (e *entry) hasNewsFor(seq uint64) bool {
	p := e.needParts()
	first := p.askedSeq != seq
	p.askedSeq = seq
	mayBeBusy := p.meter.warm() && share.Splittable(e.limit())
	return e.is(dirty) || first && (p.holding != nil || mayBeBusy || p.unreported.refused > 0)
}

func (a *asker) applyAnswers(now time.Duration, answers []protocol.Answer) {
	for i := range answers {
		answer := &answers[i]
		call := a.sent[answer.ID]
		if call == nil {
			continue
		}
		if answer.Verdict != protocol.Queued {
			delete(a.sent, answer.ID)
		}
		if !call.forWaiters {
			a.latency.observe(now - call.started)
			a.unanswered--
		}
		call.applyAnswer(now, a.session, answer)
	}
	// Leave an unanswered ask, or none, at the front.
	for len(a.timed) > 0 && a.sent[a.timed[0].id] != a.timed[0] {
		a.timed[0] = nil
		a.timed = a.timed[1:]
	}
}

// waiting reports whether some ask can time out.
func (a *asker) waiting() bool { return len(a.timed) > 0 }

// overdue reports whether an ask has timed out, and has the timer ring for the next one.
func (a *asker) overdue(now time.Duration) bool {
	first := a.agenda.firstDeadline()
	if a.waiting() {
		first = min(first, a.timed[0].deadline)
	}
	a.agenda.due.By(max(first, now+time.Millisecond))
	return first <= now
}

func (a *asker) failOverdue(now time.Duration) {
	a.fail(now, func(call *Call) bool { return !call.forWaiters && call.deadline <= now })
}

func (a *asker) failAll(now time.Duration) { a.fail(now, func(*Call) bool { return true }) }

// fail decides the chosen asks without the server. An answer that still comes for
// one is given back.
func (a *asker) fail(now time.Duration, chosen func(*Call) bool) {
	var calls []*Call
	pick := func(call *Call) bool {
		if !chosen(call) {
			return false
		}
		calls = append(calls, call)
		return true
	}
	a.timed = slices.DeleteFunc(a.timed, pick)
	a.agenda.removeAsks(pick)
	for _, call := range calls {
		call.with(now, func() { call.decideWithoutServer(now) })
	}
}

// sendAgain puts the unanswered asks back in line, oldest first.
func (a *asker) sendAgain() {
	calls := slices.SortedFunc(maps.Values(a.sent), func(x, y *Call) int { return cmp.Compare(x.id, y.id) })
	clear(a.sent)
	a.timed, a.unanswered = nil, 0
	a.agenda.putAsksBack(calls)
}
