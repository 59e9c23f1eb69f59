package ledger

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// lateRecordSpan is how long keys keep their evidence for agents that missed the
// recovery. A record that comes later still lowers a key to its own level.
const lateRecordSpan = 10 * time.Minute

// phase is how far a term has come.
type phase int32

const (
	// collecting: every key's pool is derived from its evidence.
	collecting phase = iota
	// expecting: the term serves as usual, but missing agents may bring records.
	expecting
	settled
)

// recovery is a new leader's wait for the agents of the last one. Its times are
// set once; the rest is guarded by Ledger.mu.
type recovery struct {
	phase atomic.Int32
	// began is the earliest that anything can have been spent. Only a ledger in its
	// agent's process knows that: an empty roster may have lost agents that return.
	began time.Duration
	// holdUntil is how long asks are held, in the hope that everybody reports.
	holdUntil time.Duration
	// renewFrom is when the last leader has surely stopped. Until then it could
	// give away a share whose lease this one had renewed.
	renewFrom time.Duration
	// deadline is when the last leader's leases must have ended.
	deadline time.Duration
	expected int

	missing map[protocol.AgentID]bool
	// gaveUpAt, if set, is when the term went on without the missing agents.
	gaveUpAt atomic.Pointer[time.Duration]
	// endedAt is when it stopped collecting.
	endedAt atomic.Int64
}

func (r *recovery) begin(now time.Duration, config Config) {
	r.expected, r.began = len(config.Roster), tokens.LongAgo
	if config.InProcess {
		r.began = now
	}
	if r.expected == 0 {
		return
	}
	r.holdUntil = now + protocol.MaxHold
	r.renewFrom = now + tokens.AtMost(config.Overlap)
	r.deadline = r.renewFrom + tokens.AtMost(protocol.Lease)
	r.missing = map[protocol.AgentID]bool{}
	for _, id := range config.Roster {
		r.missing[id] = true
	}
}

func (r *recovery) in(p phase) bool { return phase(r.phase.Load()) == p }

// Recovering reports whether the leader still loads, or waits for agents.
func (l *Ledger) Recovering() bool { return l.recovery.in(collecting) }

// newEvidence returns what a new account starts with.
func (l *Ledger) newEvidence() *evidence {
	if l.recovery.in(settled) {
		return nil
	}
	return &evidence{closed: !l.Recovering()}
}

func (l *Ledger) heardFrom(at tokens.Moment, id protocol.AgentID) {
	if l.recovery.in(settled) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.recovery.missing, id)
	l.advanceRecovery(at)
}

func (l *Ledger) checkRecovery(at tokens.Moment) {
	if l.recovery.in(settled) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advanceRecovery(at)
}

// advanceRecovery moves on to the next phase, if it is time.
func (l *Ledger) advanceRecovery(at tokens.Moment) {
	r := &l.recovery
	ends := r.deadline
	if r.in(expecting) {
		ends += lateRecordSpan
	}
	switch {
	case r.in(settled):
	case len(r.missing) > 0 && at.Now < ends:
		l.due.By(ends)
	case l.Recovering():
		l.endRecovery(at)
	default:
		r.phase.Store(int32(settled))
		l.eachAccount(func(_ *shard, a *account) { a.evidence = nil })
	}
}

// endRecovery comes once every agent has reported or cannot hold anything.
func (l *Ledger) endRecovery(at tokens.Moment) {
	r := &l.recovery
	next := settled
	if len(r.missing) > 0 {
		next = expecting
		r.gaveUpAt.Store(&at.Now)
	}
	for _, id := range slices.Sorted(maps.Keys(r.missing)) {
		if !l.members.Has(id) {
			// A next leader must assume the same of them, while that still matters.
			l.roster.leave(id, at.Now+protocol.Lease, nil)
		}
	}
	r.endedAt.Store(int64(at.Now))
	r.phase.Store(int32(next))
	l.eachAccount(func(s *shard, a *account) {
		if !a.evidence.collecting() {
			return // It is new, or a report has closed it meanwhile.
		}
		if next == settled && a.evidence.news == nil && a.shared == nil && a.extra == nil && a.table.allowances.losses.Load() == nil {
			a.evidence = nil // The usual key, which only a checkpoint has mentioned.
			return
		}
		a.advance(at)
		l.recover(at, a)
		l.react(at, s, a)
		s.touch(at, a)
	})
	if r.expected == 0 {
		return // Nobody has reported yet.
	}
	for _, m := range l.members.All() {
		m.Link().AskForReplay()
	}
}

// recover ends one key's recovery.
func (l *Ledger) recover(at tokens.Moment, a *account) {
	a.closeEvidence(at)
	l.allowForSlots(at, a)
	a.payLossesOfNew(at)
	l.allowForMissing(at, a)
	if l.recovery.in(settled) {
		a.evidence = nil
	}
}

// sinceGaveUp returns how long ago the missing agents' shares ended, and whether
// that can still matter to a key. A slow key has its checkpoint instead.
func (l *Ledger) sinceGaveUp(now time.Duration, a *account) (time.Duration, bool) {
	gaveUpAt := l.recovery.gaveUpAt.Load()
	if gaveUpAt == nil || now-*gaveUpAt > protocol.Lease {
		return 0, false
	}
	return max(now-*gaveUpAt, 0), a.splittable() && !protocol.Slow(a.limit())
}

// allowForMissing takes a key to have been as empty as the missing agents' shares could make it.
func (l *Ledger) allowForMissing(at tokens.Moment, a *account) {
	age, matters := l.sinceGaveUp(at.Now, a)
	if !matters {
		return
	}
	limit := a.limit()
	past := tokens.Past{Snapshot: tokens.Snapshot{Burst: limit.Burst}, Age: age}
	if limit.Kind == rules.Strict {
		// They held at most what is ever lent, on top of what is known.
		past.Level, past.Drains = limit.Burst/4, tokens.Period(limit.Rate)
		past.Since = limit.Burst - a.pool.Level()
	}
	a.inherit(at, &past)
}
