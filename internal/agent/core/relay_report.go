package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
)

// relayHandler is the relay as a session.Handler: it makes what a process reports the daemon's own.
type relayHandler struct{ *Relay }

// Receipt ends a process's lease no later than the daemon's. Permits that a process
// has brought from another daemon are covered only once the leader has heard of them.
func (h relayHandler) Receipt(now time.Duration, _ *session.Member) session.Receipt {
	server := h.core.host.server
	receipt := session.Receipt{Interval: server.Interval(), RoundTrip: server.RoundTrip(), Durable: true}
	until := server.LeaseUntil()
	if server.Unconfirmed() {
		until, receipt.Unconfirmed = server.AnyLeaseUntil(), true
	}
	answeredUpTo := until - protocol.Lease
	if came := time.Duration(h.permitsCameAt.Load()); came == 0 || answeredUpTo > came+server.Interval() {
		receipt.Lease = tokens.AtLeast(max(until-now, 0))
	}
	return receipt
}

// Record has nothing to do: processes hand states over only to leaders.
func (relayHandler) Record(*session.Report, *protocol.Record) {}

// Draws passes them on as they are. Those of a process that has nothing booked were written
// off, with that process or with an earlier daemon.
func (h relayHandler) Draws(r *session.Report, draws *protocol.Draws) {
	if t := h.core.anyTable(draws.Rule); t != nil && r.Fresh && r.Term == h.term && r.Link.Member().HasAllowance() {
		log := drawLog{from: r.Now - r.Delay - tokens.AtLeast(draws.Age), packed: []byte(draws.Packed)}
		h.core.host.memory.draws.Add(log.bytes())
		h.relayed.add(lot{rule: t.name, drawLog: log})
	}
}

func (h relayHandler) Subscriptions(r *session.Report) {
	flushes := &h.core.reporter.flushes
	for i := range r.Subscriptions {
		if t := h.core.anyTable(r.Subscriptions[i].Rule); t != nil {
			t.subscription.lent.Note(r, &r.Subscriptions[i], false)
			flushes.tables.Add(t)
			flushes.hurry()
		}
	}
	if r.Opened {
		for _, t := range flushes.tables.All() {
			t.subscription.lent.Reopened(r.Link)
		}
	}
}

// Tickets knows of none: only a leader keeps them.
func (relayHandler) Tickets(r *session.Report) {
	for _, inquiry := range r.Inquiries {
		r.Link.TellTickets(protocol.Ticket{ID: inquiry.ID})
	}
}

func (h relayHandler) withEntry(now time.Duration, key protocol.Key, f func(*entry)) bool {
	t := h.core.anyTable(key.Rule)
	return t != nil && t.with(now, key.Name, f)
}

func (h relayHandler) Usage(r *session.Report, usage *protocol.Usage, state *protocol.State) bool {
	return h.withEntry(r.Now, usage.Key, func(e *entry) {
		if r.Fresh && e.mayAdjust() {
			h.noteUsage(e, r, usage)
		}
		*state = h.state(r.Now, e)
	})
}

func (h relayHandler) Forget(now time.Duration, link *session.Link, key protocol.Key, why session.Reason) {
	h.withEntry(now, key, func(e *entry) {
		if e.holding() == nil {
			return
		}
		e.holding().book.Forget(now, link, why, func(amount int64, when time.Duration) {
			e.addWithheld(now, amount, when)
		})
		e.passOn(now)
	})
}

// addWithheld notes tokens that a process may have spent before it died.
func (e *entry) addWithheld(now time.Duration, amount int64, when time.Duration) {
	if amount > 0 {
		e.addSpent(now, charge{when, amount, protocol.FromShare})
		u := &e.needParts().unreported
		u.withheld = tokens.Sum(u.withheld, amount)
	}
}

// writeOffGone charges for dead processes as their rates accrue. Left to their leases'
// ends, that would grow in the host's exposure, and keep the leader's reserve empty.
func (e *entry) writeOffGone(now time.Duration) {
	if book, ok := e.holding().book.(*share.Tokens); ok {
		e.addWithheld(now, book.WriteOffGone(now), now)
	}
}

func (h relayHandler) noteUsage(e *entry, r *session.Report, usage *protocol.Usage) {
	now := r.Now
	e.flags |= called
	mentionsShare := usage.Holding() || usage.Wanting()
	var paid int64
	var changed bool
	if !e.is(untracked) && (mentionsShare || e.holding() != nil) {
		holding := e.needHolding(now)
		lent, inUse := holding.book.Lent(), holding.inUse()
		noted := holding.book.Note(r, usage, false)
		e.view.Level -= holding.inUse() - inUse
		holding.returnLater(noted.Excess)
		e.wake()
		changed = noted.Urgent || holding.book.Lent() != lent
		// The leader has written off the whole share of an earlier daemon.
		if r.Term == h.term {
			paid = noted.Paid
		}
	}
	e.relayCharges(r, usage, paid)
	if changed {
		e.passOn(now)
		e.splitHolding(now)
	}
	if usage.Refused > 0 {
		e.addRefused(now, usage.Refused)
	}
	if usage.Holds > 0 {
		e.needParts().unreported.addHolds(usage.Holds, usage.HoldTime)
		e.note(now)
	}
	e.beginPause(now, usage.Pause)
}

// relayCharges takes over a process's charges. paid is the most that its share can have paid for.
func (e *entry) relayCharges(r *session.Report, usage *protocol.Usage, paid int64) {
	now := r.Now
	for _, c := range usage.Charges {
		when := r.When(c)
		switch {
		case c.Tokens <= 0:
		case e.lendsPermits():
			e.addCharge(now, charge{when, c.Tokens, protocol.FromShare})
		case c.Source == protocol.FromShare:
			amount := min(c.Tokens, paid)
			paid -= amount
			e.addSpent(now, charge{when, amount, protocol.FromShare})
		case c.Source == protocol.Adjustment:
			e.charge(now, c.Tokens)
		case e.optimistic():
			e.addOverdraft(now, c.Tokens, when)
		default:
			e.addSpent(now, charge{when, c.Tokens, protocol.Overdraft})
		}
	}
	for _, c := range usage.Charges {
		if c.Tokens < 0 && r.MayRefund() && !e.lendsPermits() {
			e.refund(now, -c.Tokens, r.When(c))
		}
	}
}
