package upstream

import (
	"errors"
	"math"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// silence is how long a report may go unanswered, beyond a round trip, before the
// stream is given up. With the heartbeat, an agent is looking for the next leader
// by the time etcd has noticed that the last one is gone.
const silence = 1250 * time.Millisecond

// ErrOldTerm says that a server leads a term that has been superseded.
var ErrOldTerm = errors.New("the server's term has been superseded")

// Session follows one server after another. Apart from its Status, it is not
// safe for concurrent use.
type Session struct {
	Status
	// term is the server's, and shareTerm the one whose server has counted this
	// agent's shares. They differ until an opening has been sent.
	term, shareTerm int64
	heardAt, downAt time.Duration
	roundTrips      roundTrips

	stream stream
	sent   sent
}

// stream is the state of one connection.
type stream struct {
	stage stage
	upAt  time.Duration
	// clock is the server's, as read at the local time clockAt.
	clock, clockAt time.Duration
	grants         uint64
	// sentAt is when the last report was sent, and echo the last that was answered.
	sentAt, echo time.Duration
	// waitingSince is when the server last showed that it reads, while waiting is set.
	waiting      bool
	waitingSince time.Duration
}

type stage uint8

const (
	down stage = iota
	// connected streams wait for a seat, and send nothing.
	connected
	opening
	opened
)

// Start makes the session that of an agent that starts at now.
func (s *Session) Start(now time.Duration) {
	s.heardAt, s.downAt, s.roundTrips = now, now, newRoundTrips(now)
	s.interval.Store(int64(protocol.DefaultInterval))
}

// Hear takes the header of an update. It reports whether a new term has begun.
func (s *Session) Hear(now time.Duration, update *protocol.Update) (newTerm bool, err error) {
	if s.stream.stage == down {
		// An agent follows the highest term. It forgets that once the term's leases
		// have ended, since a restored etcd can count from lower.
		if 0 < update.Term && update.Term < s.term && (now-s.heardAt < protocol.Lease || update.Unconfirmed) {
			return false, ErrOldTerm
		}
		newTerm = update.Term != s.term
		s.stream = stream{stage: connected, upAt: now, clock: update.Clock, clockAt: now, echo: math.MinInt64}
		s.ShedUntil(0)
		s.anyLeaseUntil.Store(int64(s.LeaseUntil())) // This server must not confirm what another has lent.
	}
	if newTerm {
		s.beginTerm(update.Term)
	}
	s.unconfirmed.Store(update.Unconfirmed)
	// The update that came fastest says the most about the server's clock.
	s.stream.clock = max(update.Clock, s.ServerClock(now))
	s.stream.clockAt = now
	if !update.Unconfirmed {
		s.heardAt = now
	}
	s.interval.Store(int64(protocol.ClampInterval(update.Interval)))
	return newTerm, nil
}

func (s *Session) beginTerm(term int64) {
	if term < 0 || s.term < 0 {
		// Only leaders take over each other's shares.
		s.leaseUntil.Store(0)
		s.anyLeaseUntil.Store(0)
	}
	s.term = term
	s.terms.Add(1)
	s.sent.beginTerm()
}

// ServerClock returns the least that the server's clock can read.
func (s *Session) ServerClock(now time.Duration) time.Duration {
	return s.stream.clock + tokens.AtLeast(max(now-s.stream.clockAt, 0))
}

// GotFirstRules lets the first calls wait for the opening, however long the rules took.
func (s *Session) GotFirstRules(now time.Duration) {
	s.downAt = now
	s.lost.Store(false)
}

// Seat notes the agent's place. It reports whether that starts the opening.
func (s *Session) Seat(seats []protocol.Seat) (opens bool) {
	if len(seats) == 0 {
		return false
	}
	s.setSeats(seats)
	if s.stream.stage != connected {
		return false
	}
	s.stream.stage = opening
	s.sent.replayAll()
	return true
}

// TakeEcho reports whether an update answers a report that had no answer yet,
// which shows that the server hears this agent. It returns the lease that this earns.
func (s *Session) TakeEcho(now time.Duration, update *protocol.Update) (leaseUntil time.Duration, ok bool) {
	stream := &s.stream
	if stream.stage < opening || update.Echo <= stream.echo || update.Echo < stream.upAt || update.Echo > stream.sentAt {
		return 0, false
	}
	stream.echo = update.Echo
	stream.waiting, stream.waitingSince = stream.echo < stream.sentAt, now
	s.roundTrips.add(now, now-update.Echo)
	s.roundTrip.Store(int64(s.ownRoundTrip() + min(max(update.RoundTrip, 0), protocol.MaxRoundTrip)))
	if update.Lease <= 0 {
		return 0, true
	}
	return update.Echo + min(update.Lease, protocol.Lease), true
}

func (s *Session) ownRoundTrip() time.Duration {
	return min(s.roundTrips.least(), protocol.MaxRoundTrip)
}

// TooFar reports whether the server's answers take too long for calls to wait for them.
func (s *Session) TooFar() bool { return s.roundTrips.least() > protocol.MaxRoundTrip }

// Renew extends the current kind of lease.
func (s *Session) Renew(until time.Duration) {
	s.anyLeaseUntil.Store(int64(max(until, s.AnyLeaseUntil())))
	if !s.Unconfirmed() {
		s.leaseUntil.Store(int64(max(until, s.LeaseUntil())))
	}
}

// Echo returns when the last report that was answered was sent.
func (s *Session) Echo() time.Duration { return max(s.stream.echo, s.stream.upAt) }

// CountGrant notes that a grant has been applied.
func (s *Session) CountGrant() { s.stream.grants++ }

// Disconnect ends the stream, and reports whether there was one.
func (s *Session) Disconnect(now time.Duration) bool {
	if s.stream.stage == down {
		return false
	}
	s.stream, s.downAt = stream{}, now
	s.sent.replay = nil
	return true
}

// MaySend reports whether the stream takes reports.
func (s *Session) MaySend() bool { return s.stream.stage >= opening }

// Opened reports whether the opening has been sent.
func (s *Session) Opened() bool { return s.stream.stage == opened }

// Connected reports whether a server has this agent's opening and answers it.
func (s *Session) Connected() bool { return s.Opened() && s.stream.echo >= s.stream.upAt && !s.Lost() }

// Answered reports whether the server has answered every report of this stream.
func (s *Session) Answered() bool { return !s.stream.waiting }

// WantsRecord reports whether the opening should hand over a state of some term.
func (s *Session) WantsRecord(term int64) bool {
	return s.ToLeader() && s.term != s.shareTerm && term > 0 && term != s.term
}

// ToLeader reports whether the server is a leader, and not a daemon.
func (s *Session) ToLeader() bool { return s.term > 0 }

// HeartbeatAt returns when the next report is due, even with nothing to say.
func (s *Session) HeartbeatAt() time.Duration { return s.stream.sentAt + protocol.Heartbeat }

// Lose marks the server as gone, and reports whether that is news.
func (s *Session) Lose() bool {
	if s.Lost() {
		return false
	}
	s.outages.Add(1)
	s.lost.Store(true)
	return true
}

// Regain undoes Lose once a server has the opening, and reports whether it did.
func (s *Session) Regain() bool { return s.Opened() && s.lost.Swap(false) }

// Unresponsive reports whether asks that time out now mean that the server is
// gone, and not merely slow with them.
func (s *Session) Unresponsive(now time.Duration) bool {
	return !s.Opened() || s.stream.waiting && now-s.stream.waitingSince >= s.AskTimeout()/2
}

// Deadlines returns when, if nothing is heard, the server counts as lost, and
// when the stream should be ended.
func (s *Session) Deadlines() (lostAt, endAt time.Duration) {
	stream := &s.stream
	switch {
	case stream.stage == down:
		return s.downAt + protocol.MinAskTimeout, tokens.Forever
	case stream.stage != opened:
		// The roster may be slow to write.
		return s.downAt + protocol.MinAskTimeout, max(stream.upAt, stream.sentAt) + protocol.Lease
	case stream.waiting:
		// A leader of thousands is slow at times, and their return would slow it more.
		endAt = stream.waitingSince + s.ownRoundTrip() + silence + 2*max(s.Interval()-protocol.DefaultInterval, 0)
		return endAt, endAt
	default:
		return tokens.Forever, tokens.Forever
	}
}
