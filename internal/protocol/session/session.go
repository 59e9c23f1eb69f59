// Package session is the server's side of the protocol, for a leader and for a
// daemon alike: who the agents are, their leases, the order in which a report is
// taken, and what waits to be sent. What a report means for a key is left to a
// [Handler].
//
// Locks are taken in the order Members, a member's turn, the handler's own, and
// last a Link's or a Member's list of holdings.
package session

import (
	"errors"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// Reasons for which a server ends a stream.
var (
	ErrClosed   = errors.New("the stream was closed")
	ErrReplaced = errors.New("the agent opened another stream")
	ErrExpired  = errors.New("the agent's lease ran out")
	ErrBacklog  = errors.New("the agent does not read its updates")
	ErrNonsense = errors.New("the report breaks the protocol")
	ErrFull     = errors.New("the roster is full")
)

// Server is what agents report to: a leader's ledger, or a daemon's relay.
//
// For each stream its driver calls Join, passes the reports to Report in order,
// and whenever it is notified sends what Link.Drain yields. It stops reading
// while Link.Backlog is high, ends the stream when Report or Link.Err gives an
// error, and calls Link.Close when the stream has ended.
type Server interface {
	// Join starts a stream. notify is called, under locks, when the link has
	// something to drain or has ended; it must not block.
	Join(now time.Duration, hello protocol.Hello, notify func()) (*Link, error)
	// Report takes an agent's message. It keeps the report's strings and asks'
	// parts, but not the Report itself.
	Report(now time.Duration, link *Link, report *protocol.Report) error
}

// Handler applies the parts of a report to a server's keys. Its methods are
// called in this order, for one report of an agent at a time.
type Handler interface {
	// Receipt says how a report that comes now is to be acknowledged.
	Receipt(now time.Duration, from *Member) Receipt
	Record(r *Report, record *protocol.Record)
	// Draws counts them if the report is fresh.
	Draws(r *Report, draws *protocol.Draws)
	// Usage counts a usage if the report is fresh, and fills in the key's state.
	// It reports false for a key that has no limit.
	Usage(r *Report, usage *protocol.Usage, state *protocol.State) bool
	// Subscriptions is also called at the end of an opening, like the next.
	Subscriptions(r *Report)
	// Tickets takes tickets and inquiries.
	Tickets(r *Report)
	Cancel(r *Report, cancel protocol.Cancel)
	Asks(r *Report)
	// Forget ends an agent's part in a key.
	Forget(now time.Duration, link *Link, key protocol.Key, why Reason)
}

// Receipt is a server's reply to any report.
type Receipt struct {
	Interval time.Duration
	// RoundTrip is the server's own, if it must ask in turn.
	RoundTrip time.Duration
	// Lease is zero to leave the agent's lease as it is.
	Lease time.Duration
	// Unconfirmed says that another replica may lead.
	Unconfirmed bool
	// Provisional has the agent keep the report, because the states that it gets
	// back could not be handed to another leader.
	Provisional bool
	// Durable says that the report will be no safer later, because nothing is stored.
	Durable bool
}

// Reason says why an agent's part in a key may be over.
type Reason uint8

const (
	// Reopened agents hold only what their opening mentioned.
	Reopened Reason = iota
	// Closed agents hold only what their last report showed.
	Closed
	// Expired agents hold nothing, and may have spent all that they held.
	Expired
)
