package sim

import (
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
)

// remotePermit is a permit that a caller holds through its host's daemon, by id, as over HTTP.
type remotePermit struct {
	ticket core.Ticket
	// at is the daemon that last answered for it, and since when it has had it.
	at    *agent
	since time.Duration
	// daemons lists all that have had it.
	daemons []protocol.AgentID
	// countsUntil is when its ttl ends, going by the renewals that a lease has covered.
	countsUntil time.Duration
}

// issue gives a permit that the daemon has just acquired an id.
func (a *agent) issue(key protocol.Key, ttl time.Duration) *remotePermit {
	w := a.world
	w.lastID++
	p := &remotePermit{ticket: core.Ticket{ID: protocol.TicketID(w.lastID), Key: key, TTL: ttl, Permit: true, Cost: 1}, at: a}
	p.countsUntil, p.daemons = w.now+ttl, []protocol.AgentID{a.id}
	a.issued[p.ticket.ID] = key
	a.core.Tickets().Open(a.clock(), p.ticket)
	return p
}

// endTicket releases a remote permit, if the daemon has it.
func (a *agent) endTicket(id protocol.TicketID) {
	if key, has := a.issued[id]; has {
		delete(a.issued, id)
		a.core.Tickets().End(a.clock(), id)
		a.release(key, 0)
	}
}

// takeOver calls done once the daemon has a permit or knows that it is not open, as the real
// one does before it renews or releases. It is not called if the leader does not answer.
func (a *agent) takeOver(p *remotePermit, done func(open bool)) {
	id := p.ticket.ID
	if _, has := a.issued[id]; has {
		done(true)
		return
	}
	inquiry := &core.Inquiry{ID: id, Answer: func(ticket core.Ticket) {
		a.after(0, func() {
			if _, has := a.issued[id]; !has && ticket.TTL > 0 {
				a.issued[id], p.at, p.since = ticket.Key, a, a.world.now
				p.daemons = append(p.daemons, a.id)
				a.core.Adopt(a.clock(), ticket)
				a.core.KeepPermits(a.clock(), a.core.Table(ticket.Key.Rule), ticket.Key.Name, ticket.TTL)
			}
			done(ticket.TTL > 0)
		})
	}}
	a.core.Tickets().Inquire(inquiry)
	a.after(a.core.AskTimeout(), func() { a.core.Tickets().Withdraw(inquiry) })
}

// remoteTTL outlasts a lease, which would otherwise keep a dead daemon's permits by itself.
const remoteTTL = 12 * time.Second

// remoteSpan returns how long a remote caller works. The first few go on until the faults stop.
func (t *trial) remoteSpan() time.Duration {
	const lasting = 2
	if len(t.judge.remote) <= lasting && t.now < faultSpan/4 {
		return faultSpan - t.now
	}
	return t.holdSpan(longPermits / 4)
}

// holdRemotely keeps a permit for a span, through whichever daemon the site then has.
func (t *trial) holdRemotely(s *site, p *remotePermit, span time.Duration) {
	renewEvery := t.between(0, remoteTTL) >> t.rand.IntN(2)
	t.after(min(span, renewEvery), func() {
		a, last := s.agent, span <= renewEvery
		if last {
			p.countsUntil = 0
			// The daemon would end it with its ttl, should the release go astray.
			t.after(remoteTTL, func() { p.at.do(func() { p.at.endTicket(p.ticket.ID) }) })
		} else {
			t.holdRemotely(s, p, span-renewEvery)
		}
		a.do(func() {
			a.takeOver(p, func(open bool) {
				switch {
				case !open:
					p.countsUntil = 0
				case last:
					a.endTicket(p.ticket.ID)
				default:
					t.judge.renew(p)
				}
			})
		})
	})
}
