package core

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// hurriesPerSecond is how often new tickets cause a report of their own. The others
	// go with the next interval's, by when short ones have ended and need no word.
	hurriesPerSecond = 16
	// ticketRoom is the part of a report that usage leaves to tickets and subscriptions.
	ticketRoom = protocol.MaxItems / 4
)

// Tickets tells the leader of the permits and reservations that a daemon holds for
// remote callers, and asks it about those of other daemons. Its lock is taken last.
type Tickets struct {
	host *host

	mu      sync.Mutex
	open    map[protocol.TicketID]*Ticket
	onMoved func(protocol.TicketID)
	// news is what this stream has yet to be told. Without a stream there is none,
	// since an opening says everything.
	news      []*Ticket
	streaming bool
	hurries   perSecond
	// inquiries await their answers, and unasked have yet to be sent.
	inquiries map[protocol.TicketID][]*Inquiry
	unasked   []protocol.TicketID
}

// Ticket is a protocol.Ticket with a time in place of its age.
type Ticket struct {
	ID     protocol.TicketID
	Key    protocol.Key
	TTL    time.Duration
	Permit bool
	Cost   int64
	// Since is the earliest that it was issued, or tokens.LongAgo if nothing may be refunded.
	Since time.Duration

	// known is set once the leader may know of it, and queued while it is among the news.
	known, queued bool
	yielded       bool
	// adoptedIn is the table of a permit whose usage must reach the leader first.
	adoptedIn *Table
}

// Inquiry is a question about a ticket.
type Inquiry struct {
	ID protocol.TicketID
	// Answer gets the ticket, which has no TTL unless it is open. It is called once
	// at most, under locks, and must not block.
	Answer func(Ticket)
}

// Tickets returns the core's tickets.
func (c *Core) Tickets() *Tickets { return &c.reporter.tickets }

// OnMoved says whom to tell when another daemon has taken a ticket over. It is called
// under Core.mu, and must Yield the ticket.
func (ts *Tickets) OnMoved(moved func(protocol.TicketID)) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.onMoved = moved
}

// Open adds a ticket, or changes its TTL.
func (ts *Tickets) Open(now time.Duration, ticket Ticket) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.open == nil {
		ts.open = map[protocol.TicketID]*Ticket{}
	}
	t := ts.open[ticket.ID]
	switch {
	case t == nil:
		t = &ticket
		ts.open[t.ID] = t
	case t.TTL == ticket.TTL:
		return
	}
	t.TTL = ticket.TTL
	ts.tell(now, t)
}

// Adopt opens a ticket that an inquiry has found. A permit is then in use on this host,
// whatever its share, and is released like any other.
func (c *Core) Adopt(now time.Duration, ticket Ticket) {
	ticket.known = true
	if t := c.Table(ticket.Key.Rule); t != nil && ticket.Permit && ticket.Cost > 0 {
		ticket.adoptedIn = t
		t.with(now, ticket.Key.Name, func(e *entry) {
			if e.lendsPermits() && !e.is(untracked) {
				e.takePermits(now, ticket.Cost, fromServer)
			}
		})
	}
	c.Tickets().Open(now, ticket)
}

// End must come before the ticket's settlement, so that the leader never hears of that alone.
func (ts *Tickets) End(now time.Duration, id protocol.TicketID) { ts.end(now, id, false) }

// Yield is End for a ticket that goes to another daemon unsettled.
func (ts *Tickets) Yield(now time.Duration, id protocol.TicketID) {
	ts.end(now, id, true)
	ts.host.agenda.onReport()
}

func (ts *Tickets) end(now time.Duration, id protocol.TicketID, yielded bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.open[id]
	if t == nil {
		return
	}
	delete(ts.open, id)
	if t.known {
		ts.tell(now, &Ticket{ID: id, Key: t.Key, known: true, yielded: yielded})
	} else {
		t.TTL = 0
	}
}

func (ts *Tickets) tell(now time.Duration, t *Ticket) {
	if !ts.streaming || t.queued {
		return
	}
	t.queued = true
	ts.news = append(ts.news, t)
	if ts.hurries.take(now, hurriesPerSecond) {
		ts.host.agenda.onReport()
	}
	ts.host.agenda.rouse()
}

// Inquire asks the leader about a ticket. The caller must Withdraw an inquiry that is not answered.
func (ts *Tickets) Inquire(inquiry *Inquiry) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.inquiries == nil {
		ts.inquiries = map[protocol.TicketID][]*Inquiry{}
	}
	ts.inquiries[inquiry.ID] = append(ts.inquiries[inquiry.ID], inquiry)
	if ts.streaming {
		ts.unasked = append(ts.unasked, inquiry.ID)
		ts.host.agenda.onReport()
	}
}

// Withdraw forgets an inquiry.
func (ts *Tickets) Withdraw(inquiry *Inquiry) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	others := slices.DeleteFunc(ts.inquiries[inquiry.ID], func(i *Inquiry) bool { return i == inquiry })
	if len(others) == 0 {
		delete(ts.inquiries, inquiry.ID)
	} else {
		ts.inquiries[inquiry.ID] = others
	}
}

// beginStream has everything said again.
func (ts *Tickets) beginStream() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.streaming, ts.news = true, nil
	for _, id := range slices.Sorted(maps.Keys(ts.open)) {
		t := ts.open[id]
		t.queued = true
		ts.news = append(ts.news, t)
	}
	ts.unasked = slices.Sorted(maps.Keys(ts.inquiries))
}

func (ts *Tickets) endStream() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.streaming, ts.news, ts.unasked = false, nil, nil
}

func (ts *Tickets) hasNews() bool {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	return len(ts.news) > 0
}

// addTo adds news to a report, and then inquiries. It reports whether that was all the news.
func (ts *Tickets) addTo(d *draft) (all bool) {
	adopted, all := ts.takeNews(d)
	for _, t := range adopted {
		t.adoptedIn.with(d.Sent, t.Key.Name, d.addUsage)
	}
	return all
}

// takeNews leaves room for the usage of the permits that it returns.
func (ts *Tickets) takeNews(d *draft) (adopted []*Ticket, all bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for len(ts.news) > 0 && d.room-len(adopted) >= 2 {
		t := fifo.Take(&ts.news, 1)[0]
		t.queued = false
		if t.TTL == 0 && !t.known {
			continue
		}
		t.known = true
		message := protocol.Ticket{ID: t.ID, Key: t.Key, Yielded: t.yielded}
		if t.TTL > 0 {
			message.TTL, message.Permit, message.Cost = t.TTL, t.Permit, t.Cost
			message.Age = min(tokens.AtMost(max(d.Sent-t.Since, 0)), protocol.MaxAge)
		}
		d.Tickets = append(d.Tickets, message)
		d.room--
		if t.adoptedIn != nil {
			adopted = append(adopted, t)
		}
	}
	if len(ts.news) > 0 {
		return adopted, false
	}
	for _, id := range fifo.Take(&ts.unasked, d.room-len(adopted)) {
		d.Inquiries = append(d.Inquiries, protocol.Inquiry{ID: id})
		d.room--
	}
	return adopted, true
}

// hear takes the leader's word on a ticket. sentAt is no later than the leader said it.
func (ts *Tickets) hear(sentAt time.Duration, message *protocol.Ticket) {
	ticket := Ticket{ID: message.ID, Key: message.Key, TTL: message.TTL, Permit: message.Permit, Cost: message.Cost, Since: tokens.LongAgo}
	if message.Age < protocol.MaxAge {
		ticket.Since = sentAt - tokens.AtMost(message.Age)
	}
	if moved := ts.answer(sentAt, ticket); moved != nil {
		moved(ticket.ID)
	}
}

// answer returns whom to tell, if the ticket has gone to another daemon.
func (ts *Tickets) answer(now time.Duration, ticket Ticket) (moved func(protocol.TicketID)) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(ts.inquiries[ticket.ID]) == 0 && ticket.TTL > 0 && ts.open[ticket.ID] == nil {
		ts.tell(now, &Ticket{ID: ticket.ID, Key: ticket.Key, known: true, yielded: true}) // It came too late.
	}
	for _, inquiry := range ts.inquiries[ticket.ID] {
		inquiry.Answer(ticket)
	}
	delete(ts.inquiries, ticket.ID)
	if ticket.TTL == 0 && ts.open[ticket.ID] != nil {
		return ts.onMoved
	}
	return nil
}
