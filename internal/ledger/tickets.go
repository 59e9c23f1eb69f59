package ledger

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
)

// ticketBytes is what a ticket costs without its key's name.
const ticketBytes = 400

// tickets is the permits and reservations that daemons hold for remote callers. They
// outlive their daemon by their ttl, so that the next one can take them over.
// Its lock is taken last.
type tickets struct {
	mu sync.Mutex
	// open leaves out tickets that have moved on.
	open    map[protocol.TicketID]*ticket
	issuers map[protocol.AgentID]*issuer
	lapses  schedule.Heap[*ticket]
	memory  allotment
	// changed is set when the stored roster has a ticket that is gone. The next routine write shows that.
	changed atomic.Bool
}

// issuer is a daemon that has tickets.
type issuer struct {
	member *session.Member
	byKey  map[protocol.Key]map[protocol.TicketID]*ticket
	// endedAt is when the tickets' ttls began, or Forever while the daemon renews them.
	endedAt time.Duration
	stored  bool
}

// unnamed stands for the permits that a dead daemon may have issued without reporting them.
const unnamed protocol.TicketID = 0

type ticket struct {
	protocol.Ticket
	issuer  *issuer
	link    *session.Link // the stream that last mentioned it
	beganAt time.Duration
	// moved is set if another daemon has it, and this one has yet to let go.
	moved bool
	// wantedBy has asked for a reservation that its daemon has yet to yield.
	wantedBy *session.Link
	// pinnedIn keeps its permits, once they are not booked to the daemon.
	pinnedIn *share.Permits
}

func (t *ticket) message(now time.Duration) protocol.Ticket {
	message := t.Ticket
	message.Age = min(now-t.beganAt, protocol.MaxAge)
	return message
}

// permits returns how many of its daemon's permits the ticket accounts for.
func (t *ticket) permits() int64 {
	if t.Permit {
		return t.Cost
	}
	return 0
}

func (ts *tickets) add(link *session.Link, message protocol.Ticket, beganAt time.Duration) *ticket {
	if ts.open == nil {
		ts.open, ts.issuers = map[protocol.TicketID]*ticket{}, map[protocol.AgentID]*issuer{}
	}
	m := link.Member()
	from := ts.issuers[m.ID()]
	if from == nil {
		from = &issuer{member: m, byKey: map[protocol.Key]map[protocol.TicketID]*ticket{}, endedAt: tokens.Forever}
		ts.issuers[m.ID()] = from
	}
	if from.byKey[message.Key] == nil {
		from.byKey[message.Key] = map[protocol.TicketID]*ticket{}
	}
	t := &ticket{Ticket: message, issuer: from, link: link, beganAt: beganAt}
	from.byKey[t.Key][t.ID] = t
	if t.ID != unnamed {
		ts.open[t.ID] = t
	}
	ts.memory.Add(ticketBytes + int64(len(t.Key.Name)))
	return t
}

func (ts *tickets) find(id protocol.AgentID, key protocol.Key, ticket protocol.TicketID) *ticket {
	if from := ts.issuers[id]; from != nil {
		return from.byKey[key][ticket]
	}
	return nil
}

// remove appends a ticket to gone, whose permits the caller must unpin.
func (ts *tickets) remove(t *ticket, gone []*ticket) []*ticket {
	from := t.issuer
	if from.byKey[t.Key][t.ID] != t {
		return gone
	}
	delete(from.byKey[t.Key], t.ID)
	if len(from.byKey[t.Key]) == 0 {
		delete(from.byKey, t.Key)
	}
	if len(from.byKey) == 0 {
		delete(ts.issuers, from.member.ID())
	}
	if ts.open[t.ID] == t {
		delete(ts.open, t.ID)
	}
	ts.memory.Add(-ticketBytes - int64(len(t.Key.Name)))
	ts.noteChange(from)
	return append(gone, t)
}

func (ts *tickets) noteChange(from *issuer) {
	if from.stored {
		ts.changed.Store(true)
	}
}

// take applies a report's tickets, and returns those that have ended.
func (ts *tickets) take(r *session.Report) (gone []*ticket) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	id := r.Link.Member().ID()
	for _, message := range r.Tickets {
		if message.TTL == 0 {
			gone = ts.end(r, message, gone)
		} else {
			gone = ts.begin(r, message, gone)
		}
	}
	if from := ts.issuers[id]; from != nil && r.Opened {
		gone = ts.reopen(from, r.Link, gone)
	}
	return gone
}

// begin takes a ticket that a daemon says it has.
func (ts *tickets) begin(r *session.Report, message protocol.Ticket, gone []*ticket) []*ticket {
	id := r.Link.Member().ID()
	if own := ts.find(id, message.Key, message.ID); own != nil {
		gone = ts.remove(own, gone)
	}
	switch other := ts.open[message.ID]; {
	case other == nil:
	case other.Key != message.Key || r.Link.Opening() && other.issuer.connected():
		r.Link.TellTickets(protocol.Ticket{ID: message.ID}) // It moved while this daemon was away.
		return gone
	default:
		gone = ts.moveFrom(other, gone)
	}
	if !ts.memory.full() { // A permit is then kept without its id.
		ts.add(r.Link, message, r.Clock-message.Age)
	}
	return gone
}

// end takes a ticket that has ended on its daemon, and answers another that waits for it.
func (ts *tickets) end(r *session.Report, message protocol.Ticket, gone []*ticket) []*ticket {
	t := ts.find(r.Link.Member().ID(), message.Key, message.ID)
	if t == nil {
		return gone
	}
	gone = ts.remove(t, gone)
	switch {
	case t.wantedBy == nil || t.wantedBy.Ended():
	case message.Yielded:
		t.wantedBy.TellTickets(ts.add(t.wantedBy, t.Ticket, t.beganAt).message(r.Now))
	default:
		t.wantedBy.TellTickets(protocol.Ticket{ID: t.ID})
	}
	return gone
}

func (from *issuer) connected() bool { return from.member.Link().Reachable() }

// moveFrom takes a ticket from the daemon that had it, whose share may still count it.
func (ts *tickets) moveFrom(t *ticket, gone []*ticket) []*ticket {
	if t.pinnedIn != nil || t.issuer.endedAt != tokens.Forever {
		return ts.remove(t, gone)
	}
	t.moved = true
	delete(ts.open, t.ID)
	ts.noteChange(t.issuer)
	t.issuer.member.Link().TellTickets(protocol.Ticket{ID: t.ID})
	return gone
}

// reopen leaves a daemon with the tickets that its opening has mentioned.
func (ts *tickets) reopen(from *issuer, link *session.Link, gone []*ticket) []*ticket {
	from.member, from.endedAt, from.stored = link.Member(), tokens.Forever, false
	for _, t := range from.all() {
		if t.link != link {
			gone = ts.remove(t, gone)
		}
	}
	return gone
}

// all lists an issuer's tickets in a fixed order.
func (from *issuer) all() (all []*ticket) {
	for _, key := range slices.SortedFunc(maps.Keys(from.byKey), protocol.Key.Compare) {
		for _, id := range slices.Sorted(maps.Keys(from.byKey[key])) {
			all = append(all, from.byKey[key][id])
		}
	}
	return all
}

// inquire returns a ticket, which has no ttl if it is not open. It reports false if the
// answer must wait for the daemon that has it.
func (ts *tickets) inquire(now time.Duration, link *session.Link, id protocol.TicketID) (protocol.Ticket, bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.open[id]
	switch {
	case t == nil:
		return protocol.Ticket{ID: id}, true
	case t.Permit || t.issuer.member == link.Member():
		return t.message(now), true
	case t.issuer.connected(): // It may have settled it just now.
		t.wantedBy = link
		t.issuer.member.Link().TellTickets(protocol.Ticket{ID: id})
		return protocol.Ticket{}, false
	}
	ts.remove(t, nil)
	return ts.add(link, t.Ticket, t.beganAt).message(now), true
}

// Tickets implements session.Handler.
func (l handler) Tickets(r *session.Report) {
	l.endTickets(r.Now, l.tickets.take(r))
	for _, inquiry := range r.Inquiries {
		answer, known := l.tickets.inquire(r.Now, r.Link, inquiry.ID)
		// During recovery, a daemon that has yet to report may have it.
		if known && (answer.TTL > 0 || !l.Recovering()) {
			r.Link.TellTickets(answer)
		}
	}
}

// endTickets frees the permits that were kept for tickets.
func (l *Ledger) endTickets(now time.Duration, gone []*ticket) {
	at := l.moment(now)
	for _, t := range gone {
		if t.pinnedIn == nil {
			continue
		}
		l.withAccount(at, t.Key, withinCap, func(s *shard, a *account) {
			t.pinnedIn.Unpin(t.Cost, 0)
			l.react(at, s, a)
		})
	}
}
