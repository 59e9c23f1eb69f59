package ledger

import (
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// A leader that cannot reach etcd does not know whether etcd is down or another
// replica leads. It goes on, but vouches for nothing: its answers are flagged, its
// leases are unconfirmed, and it leaves to the agents what must be exact.

// reachedWithin is how lately an agent must have reported to count as still here.
const reachedWithin = 5 * protocol.Heartbeat / 2

// confirmation is until when the term is sure to be the newest.
type confirmation struct {
	until atomic.Int64
	// part is nil unless the term is unconfirmed and some agents may have gone to another leader.
	part atomic.Pointer[fleetPart]
	// doubted is what the agents were last told. It is guarded by Ledger.mu.
	doubted bool
}

// Confirm says until when no other replica can lead. A new ledger is confirmed for ever.
func (l *Ledger) Confirm(until time.Duration) {
	l.confirmation.until.Store(int64(until))
	l.rouse()
}

func (l *Ledger) confirmedUntil() time.Duration { return time.Duration(l.confirmation.until.Load()) }

// vouches reports whether what the leader tells an agent now is exact.
func (l *Ledger) vouches(now time.Duration, m *session.Member) bool {
	return now < l.confirmedUntil() && !m.Unlisted()
}

// mayExpire reports whether shares may be taken from silent agents. Another leader may
// have renewed those, so they must not go to an agent whose confirmed lease still runs.
func (l *Ledger) mayExpire(now time.Duration) bool {
	since := now - l.confirmedUntil()
	return since < 0 || since >= tokens.AtMost(protocol.Lease)
}

// followConfirmation tells the agents of a change, and while the term is
// unconfirmed seats new ones, which would otherwise wait for etcd.
func (l *Ledger) followConfirmation(now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c, doubted := &l.confirmation, now >= l.confirmedUntil()
	changed := doubted != c.doubted
	c.doubted = doubted
	if doubted {
		members := l.members.All()
		for _, m := range members {
			l.roster.seatUnlisted(now, m, len(members))
		}
		c.part.Store(l.reachedPart(now))
	} else {
		c.part.Store(nil)
		l.due.By(l.confirmedUntil())
	}
	if !changed {
		return
	}
	for _, m := range l.members.All() {
		m.Link().SetUnconfirmed(!l.vouches(now, m))
	}
}

// reachedPart returns how much of the fleet is still here, or nil if all of it is.
func (l *Ledger) reachedPart(now time.Duration) *fleetPart {
	part := fleetPart{of: int64(l.roster.expected())}
	for _, m := range l.members.All() {
		if !m.Link().Ended() && now-m.LastSeen() < reachedWithin {
			part.reached++
		}
	}
	if part.reached >= part.of {
		return nil
	}
	return &part
}

// doubt is an unconfirmed leader's objection to an ask, or affordable if it has none.
func (l *Ledger) doubt(at tokens.Moment, a *account, link *session.Link, cost int64) prospect {
	switch {
	case l.vouches(at.Now, link.Member()):
		return affordable
	case a.rule().OnOutage == rules.Deny || a.lendsPermits():
		return unknown
	}
	if part := l.confirmation.part.Load(); part != nil && !a.withinPart(at.Now, part, cost) {
		return lacking
	}
	return affordable
}

// flag marks an answer that the leader cannot vouch for.
func (l *Ledger) flag(now time.Duration, link *session.Link, answer *protocol.Answer) {
	answer.Outage = answer.Outage || !l.vouches(now, link.Member())
}
