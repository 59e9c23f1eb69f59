// Package upstream is what an agent knows of its server, a leader or a daemon:
// the term, the lease, its seat, and the reports that are not yet acknowledged.
// It knows nothing of keys, has no clock and starts no goroutine.
package upstream

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// Status is the part of a Session that calls read. It is safe for concurrent use.
type Status struct {
	leaseUntil atomic.Int64
	// anyLeaseUntil also counts this stream's unconfirmed leases.
	anyLeaseUntil atomic.Int64
	unconfirmed   atomic.Bool
	interval      atomic.Int64
	roundTrip     atomic.Int64
	seats         atomic.Pointer[[]protocol.Seat]
	peers         atomic.Uint64
	lost          atomic.Bool
	outages       atomic.Uint32
	terms         atomic.Uint32
	shedUntil     atomic.Int64
	renewed       atomic.Uint64
}

// Leased reports whether shares are valid at a time.
func (s *Status) Leased(at time.Duration) bool { return at < s.LeaseUntil() }

// LeaseUntil returns when shares end.
func (s *Status) LeaseUntil() time.Duration { return time.Duration(s.leaseUntil.Load()) }

// AnyLeaseUntil returns when shares end for flagged decisions.
func (s *Status) AnyLeaseUntil() time.Duration { return time.Duration(s.anyLeaseUntil.Load()) }

// Unconfirmed reports whether the server last said that another replica may lead.
func (s *Status) Unconfirmed() bool { return s.unconfirmed.Load() }

// CurrentLeaseUntil returns the end of the kind of lease that the server gives now.
func (s *Status) CurrentLeaseUntil() time.Duration {
	if s.Unconfirmed() {
		return s.AnyLeaseUntil()
	}
	return s.LeaseUntil()
}

// Interval returns how often the server wants to hear of changes.
func (s *Status) Interval() time.Duration { return time.Duration(s.interval.Load()) }

// RoundTrip returns the least that the leader's answers have lately taken, through a daemon if there is one.
func (s *Status) RoundTrip() time.Duration { return time.Duration(s.roundTrip.Load()) }

// AskTimeout returns the longest that a call waits for the server.
func (s *Status) AskTimeout() time.Duration { return protocol.AskTimeout(s.RoundTrip()) }

// Lost reports whether the server is known to be gone, so that outage policies apply.
func (s *Status) Lost() bool { return s.lost.Load() }

// Outages counts the times that the server was lost.
func (s *Status) Outages() uint32 { return s.outages.Load() }

// Terms counts the terms that the agent has followed. What one said does not bind the next.
func (s *Status) Terms() uint32 { return s.terms.Load() }

// Shedding reports whether an overloaded server has asked for no asks just now.
func (s *Status) Shedding(now time.Duration) bool { return int64(now) < s.shedUntil.Load() }

// ShedUntil notes such a request.
func (s *Status) ShedUntil(until time.Duration) { s.shedUntil.Store(int64(until)) }

// Renewed reports whether what a report spent from allowances may be spent again.
func (s *Status) Renewed(seq uint64) bool { return seq <= s.renewed.Load() }

// Seats returns the agent's place among its peers, or nil if it never had one.
func (s *Status) Seats() []protocol.Seat {
	if seats := s.seats.Load(); seats != nil {
		return *seats
	}
	return nil
}

// Peers returns the number of agents that the seats imply.
func (s *Status) Peers() uint64 { return s.peers.Load() }

func (s *Status) setSeats(seats []protocol.Seat) {
	if slices.Equal(s.Seats(), seats) {
		return
	}
	s.seats.Store(new(slices.Clone(seats)))
	s.peers.Store(protocol.Peers(seats))
}
