package verbs

import (
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/claim"
)

// This file is for a daemon, whose callers' permits and reservations outlive it as tickets.

// KeepPermits comes before a permit is acquired, or renewed, for a remote caller.
func (l *Limiter) KeepPermits(key string, ttl time.Duration) {
	if t, err := l.table(); err == nil {
		l.agent.Core.KeepPermits(l.agent.Now(), t, key, ttl)
	}
}

// DescribePermit fills in what a ticket says of a permit.
func DescribePermit(p *ration.Permit, ticket *core.Ticket) {
	ticket.Permit = true
	if claim.OfPermit(p).Owner != nil {
		ticket.Cost = 1
	}
}

// DescribeReservation fills in what a ticket says of a reservation.
func DescribeReservation(r *ration.Reservation, ticket *core.Ticket) {
	reserved := claim.OfReservation(r)
	ticket.Cost, ticket.Since = reserved.Estimate, reserved.SpentAt
}

// AdoptPermit returns the permit of another daemon's ticket.
func (l *Limiter) AdoptPermit(ticket core.Ticket) *ration.Permit {
	l.agent.Core.Adopt(l.agent.Now(), ticket)
	permit := &ration.Permit{}
	if t, err := l.tableToAdjust(); err == nil && ticket.Cost > 0 {
		l.hold(l.agent.Now(), t, t.Find(ticket.Key.Name), ticket.Key.Name, permit)
	}
	return permit
}

// AdoptReservation returns the reservation of another daemon's ticket.
func (l *Limiter) AdoptReservation(ticket core.Ticket) *ration.Reservation {
	l.agent.Core.Adopt(l.agent.Now(), ticket)
	reservation := &ration.Reservation{}
	*claim.OfReservation(reservation) = claim.Reservation{Owner: l, Key: ticket.Key.Name, Estimate: ticket.Cost, SpentAt: ticket.Since}
	return reservation
}
