package protocol

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/rules"
)

// MaxTTL is the longest that a ticket lasts without being renewed.
const MaxTTL = 24 * time.Hour

// TicketID is random and never zero.
type TicketID uint64

// Ticket is a permit or a reservation that a daemon holds for a remote caller. The
// leader knows of it, so that it can outlive the daemon.
type Ticket struct {
	ID  TicketID
	Key Key
	// TTL is zero if the ticket has ended, or is not the reader's any more.
	TTL time.Duration
	// Age is at least the time since it was issued.
	Age    time.Duration
	Permit bool
	// Cost is a reservation's estimate, or the permits that were taken.
	Cost int64
	// Yielded marks a ticket that has ended on its daemon only so that another can have it.
	Yielded bool
}

// Inquiry asks whether another daemon's ticket is open. A reservation then becomes the
// asker's, so that only one daemon can settle it.
type Inquiry struct{ ID TicketID }

// Absent is an agent whose stream has ended, as the roster stores it.
type Absent struct {
	ID AgentID
	// Applied is its last report that was counted.
	Applied uint64
	// Lease is how much longer its shares can be valid. It may be negative.
	Lease time.Duration
	// Usages have the most that it can hold, and no charges.
	Usages  []Usage
	Tickets []Ticket
	// Subscriptions have the most that its allowances can be.
	Subscriptions []Subscription
}

func (t Ticket) invalid() bool {
	return t.ID == 0 || !t.Key.valid() || !within(MaxTTL, t.TTL) || !within(MaxAge, t.Age) || !within(rules.MaxTokens, t.Cost)
}

// Valid is Report.Valid for an absent agent.
func (a *Absent) Valid() bool {
	return a.ID != 0 && a.Lease.Abs() <= MaxAge && !slices.ContainsFunc(a.Tickets, Ticket.invalid) &&
		!slices.ContainsFunc(a.Subscriptions, Subscription.invalid) &&
		!slices.ContainsFunc(a.Usages, func(u Usage) bool { return !u.valid() })
}
