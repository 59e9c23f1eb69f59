package core

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
)

const (
	// maxDrawItems keeps the asks of the next report from waiting long behind these.
	maxDrawItems = 64
	// A leader is sent at most drawWindow bytes of draws that it has not acknowledged, and an
	// overloaded one shortWindow. More would hold up the asks, and the reports that renew the lease.
	drawWindow, shortWindow = 512 << 10, protocol.MaxDrawBytes
)

// flushes reports what allowances have paid for. A flush notes what the server may be told
// of each subscription, reports every draw that was made by then, and only then
// tells it. There is one each interval, and one at once when a notice must be confirmed.
type flushes struct {
	session *upstream.Session
	host    *host
	// tables has the rules whose subscriptions are active.
	tables allowance.List[*Table]
	// begun counts the flushes, and wanted is set when another is due.
	begun  atomic.Uint64
	wanted atomic.Bool

	// The rest is guarded by Core.mu.
	running bool
	// unsent and inFlight are the lots that wait for a report, and for its renewal.
	unsent, inFlight []lot
	inFlightBytes    int
	// owed of the unsent ones belong to the flush that is running.
	owed   int
	toTell []telling
	// lastSeq is the last report that had anything of an allowance.
	lastSeq uint64
	// unrenewed lists the flushes that are sent. renewed is the last that is not among them.
	unrenewed []sentFlush
	renewed   uint64
}

type telling struct {
	table *Table
	said  protocol.Subscription
}

type sentFlush struct{ number, seq uint64 }

// hurry has a flush begin at once. It is safe for concurrent use.
func (f *flushes) hurry() {
	f.wanted.Store(true)
	f.host.agenda.onReport()
	f.host.agenda.rouse()
}

// endInterval has a flush begin, if there can be anything to report.
func (f *flushes) endInterval() {
	if len(f.tables.All()) > 0 || f.host.renewalsPending() {
		f.wanted.Store(true)
	}
}

func (f *flushes) hasWork() bool { return f.running || f.wanted.Load() || len(f.unsent) > 0 }

// begin looks at the subscriptions, and takes the draws that must be reported before they are told.
func (f *flushes) begin(now time.Duration) {
	f.running = true
	f.begun.Add(1)
	f.tables.Prune(func(t *Table) bool { return !t.subscription.active() })
	tables := f.tables.All()
	f.toTell = f.toTell[:0]
	for _, t := range tables[:min(len(tables), protocol.MaxSubscriptions)] {
		f.toTell = append(f.toTell, telling{t, t.reviewSubscription(now, f)})
	}
	f.takeLots()
	f.owed = len(f.unsent)
}

func (f *flushes) takeLots() {
	for _, t := range f.tables.All() {
		before := len(f.unsent)
		f.unsent = t.subscription.draws.takeLots(t.name, f.unsent)
		for _, l := range f.unsent[before:] {
			t.subscription.interest.cost.add(l.drawn[0].tokens)
		}
	}
	if relay := f.host.relay.Load(); relay != nil {
		f.unsent = relay.relayed.take(f.unsent)
	}
}

// addTo adds as much of a flush as fits into a report, beside the room that subscriptions
// need. Draws also go with any other report, whose asks and refunds may be for their keys.
func (f *flushes) addTo(d *draft, overloaded bool) {
	if !f.running && f.wanted.Swap(false) {
		f.begin(d.Sent)
	} else if len(d.Asks)+len(d.Usages) > 0 {
		f.takeLots()
	}
	window := drawWindow
	switch {
	case len(f.unsent) == 0:
	case !f.session.ToLeader():
		window = math.MaxInt // A daemon reads at once, and renews only later.
	case d.hasRefund():
		window = math.MaxInt // It would be lost if it came before its draw.
	case overloaded:
		window = shortWindow
	}
	f.addLots(d, window)
	if f.running && f.owed == 0 {
		f.end(d)
	}
}

// addLots reports whether it has added all that are unsent.
func (f *flushes) addLots(d *draft, window int) (all bool) {
	room := d.room
	if window < math.MaxInt {
		room = min(room, maxDrawItems)
	}
	for len(f.unsent) > 0 {
		l := &f.unsent[0]
		draws := protocol.Draws{Rule: l.rule, Age: min(max(d.Sent-l.from, 0), protocol.MaxAge), Packed: string(l.packed)}
		if draws.Items() > room || f.inFlightBytes >= window {
			return false
		}
		d.Draws = append(d.Draws, draws)
		room -= draws.Items()
		d.room -= draws.Items()
		l.seq = d.Seq
		f.inFlightBytes += len(l.packed)
		f.owed = max(f.owed-1, 0)
		f.inFlight = append(f.inFlight, fifo.Take(&f.unsent, 1)...)
	}
	return true
}

// end tells the server of the subscriptions that have changed.
func (f *flushes) end(d *draft) {
	for _, telling := range f.toTell {
		s, said := &telling.table.subscription, telling.said
		s.held = max(said.Held, s.size) // It may have grown since the flush began.
		if said.Lost > 0 {
			s.loss = loss{told: s.loss.told + said.Lost, seq: d.Seq}
		}
		if said != s.told && (said.Callers+said.Held > 0 || s.told.Callers+s.told.Held > 0 || said.Serial != s.told.Serial) {
			d.addSubscription(said)
		}
		s.told, s.told.Lost = said, 0
	}
	f.running = false
	f.noteReport(d)
	if last := len(f.unrenewed) - 1; last >= 0 && f.unrenewed[last].seq == f.lastSeq {
		f.unrenewed = f.unrenewed[:last]
	}
	f.unrenewed = append(f.unrenewed, sentFlush{f.begun.Load(), f.lastSeq})
	f.followRenewal()
}

// noteReport sees each report that is about to be sent.
func (f *flushes) noteReport(d *draft) {
	if d.ConcernsAllowances() {
		f.lastSeq = d.Seq
	}
}

// followRenewal passes on what the server has renewed.
func (f *flushes) followRenewal() {
	for len(f.inFlight) > 0 && f.session.Renewed(f.inFlight[0].seq) {
		f.inFlightBytes -= len(f.inFlight[0].packed)
		fifo.Take(&f.inFlight, 1)[0].renew(&f.host.memory)
	}
	for len(f.unrenewed) > 0 && f.session.Renewed(f.unrenewed[0].seq) {
		f.renewed = fifo.Take(&f.unrenewed, 1)[0].number
	}
	if relay := f.host.relay.Load(); relay != nil {
		relay.renewals.renew(f.renewed)
	}
}

// addOpening tells a server what the host may yet report from the last one's allowances.
// It reports whether all draws are added.
func (f *flushes) addOpening(d *draft) bool {
	for _, t := range f.tables.All() {
		if s := &t.subscription; s.held > 0 && s.told.Held == 0 {
			s.told = protocol.Subscription{Rule: t.name, Held: s.held}
			d.addSubscription(s.told)
		}
	}
	f.wanted.Store(len(f.tables.All()) > 0)
	f.takeLots()
	return f.addLots(d, math.MaxInt)
}

// leaveAll gives every allowance up.
func (f *flushes) leaveAll() {
	for _, t := range f.tables.All() {
		t.leave()
		f.wanted.Store(true)
	}
}

// unsettled reports whether a process may still have part of an allowance, or a draw has yet
// to be answered with a level that only this agent would then remember.
func (f *flushes) unsettled() bool {
	unsettled := func(t *Table) bool { return t.subscription.lent.Booked() > 0 || t.subscription.draws.unsent.Load() }
	return len(f.unsent)+len(f.inFlight) > 0 || slices.ContainsFunc(f.tables.All(), unsettled)
}

// endStream ends every allowance.
func (f *flushes) endStream() {
	for _, t := range f.tables.All() {
		t.endAllowance()
		s := &t.subscription
		s.told, s.confirmer, s.loss = protocol.Subscription{}, confirmer{}, loss{}
	}
	for i := range f.inFlight {
		f.inFlight[i].renew(&f.host.memory) // The session keeps them until they are acknowledged.
	}
	f.inFlight, f.inFlightBytes = nil, 0
	f.running, f.lastSeq, f.unrenewed, f.renewed = false, 0, nil, f.begun.Load()
}

// applyNotices carries out an update's notices.
func (c *Core) applyNotices(now time.Duration, notices []protocol.Notice) {
	f, confirm := &c.reporter.flushes, false
	var last *Table
	for i := range notices {
		t := c.anyTable(notices[i].Key.Rule)
		if t == nil {
			continue
		}
		t.applyNotice(now, &notices[i])
		if t != last {
			f.tables.Add(t)
		}
		last, confirm = t, confirm || notices[i].Serial > 0
	}
	if confirm {
		f.hurry()
	}
}

// noteAsk counts an ask towards a subscription, if an allowance might have spared it.
func (f *flushes) noteAsk(now time.Duration, e *entry, cost int64) {
	t := e.table()
	if cost == 0 || e.policy != t.own.Load() || !e.policy.allowances || e.holding() != nil || e.is(untracked) {
		return
	}
	interest := &t.subscription.interest
	wanted := interest.wanted
	interest.noteAsk(now, e.Name(), cost)
	if interest.wanted && !wanted {
		f.tables.Add(t)
		f.hurry()
	}
}
