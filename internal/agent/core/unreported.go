package core

import (
	"math/bits"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// unreported is what has happened to a key since its last Usage.
type unreported struct {
	charges charges
	// withheld of the charges were written off with a process.
	withheld int64
	refused  int64
	// holds permits were released, after holdTime in all.
	holds    int64
	holdTime time.Duration
	// from is since when the server knows of no spending, by a Usage or an ask. A refund
	// of anything older must not cancel these charges, which would then come back too soon.
	from time.Duration
}

func (u *unreported) addHolds(holds int64, holdTime time.Duration) {
	u.holds = tokens.Sum(u.holds, holds)
	u.holdTime = tokens.Add(u.holdTime, holdTime)
}

// addCharge notes tokens for the next report.
func (e *entry) addCharge(now time.Duration, c charge) {
	if c.amount != 0 {
		e.needParts().unreported.charges.add(c, e.limit(), e.server().Interval())
		e.note(now)
	}
}

// addOverdraft notes tokens that an optimistic key has admitted since a time.
func (e *entry) addOverdraft(now time.Duration, amount int64, since time.Duration) {
	e.overdraft = tokens.Sum(e.overdraft, amount)
	e.view.Level = max(e.view.Level-amount, -tokens.MaxCount)
	e.note(now)
	e.dirtyAt = min(e.dirtyAt, since)
}

// addSpent notes tokens that an exact key has admitted.
func (e *entry) addSpent(now time.Duration, c charge) {
	if h := e.holding(); h != nil && c.source == protocol.FromShare {
		h.usedAt = now
	}
	e.view.Level = max(e.view.Level-c.amount, min(e.view.Level, 0))
	e.addCharge(now, c)
}

// addRefused notes a cost that was turned away here.
func (e *entry) addRefused(now time.Duration, cost int64) {
	if e.is(untracked) || e.parts.Load() == nil && e.host().memory.overdrawn() {
		return // The count is only shown to people.
	}
	u := &e.needParts().unreported
	u.refused = tokens.Sum(u.refused, cost)
	h := e.holding()
	if h != nil {
		h.refusedAt, h.usedAt = now, now
	}
	// Without a share, the count goes with the next ask or before the entry is dropped.
	if e.optimistic() || h.hasRate() {
		e.note(now)
	}
}

func (e *entry) isOn(l list) bool { return e.is(1 << l) }

func (e *entry) unlist(l list) {
	if e.isOn(l) {
		e.flags &^= 1 << l
		e.countUntracked(-1)
	}
}

func (e *entry) enlist(l list) {
	if !e.isOn(l) {
		e.flags |= 1 << l
		e.countUntracked(1)
		e.host().agenda.add(l, e)
		e.host().agenda.rouse()
	}
}

// note has the entry reported within an interval.
func (e *entry) note(now time.Duration) {
	if !e.is(dirty) {
		e.flags |= dirty
		e.dirtyAt = now
		e.host().agenda.rouse()
		e.wake()
	}
	switch {
	case e.is(1<<urgent | 1<<routine | 1<<active):
	case e.is(untracked):
		e.enlist(urgent) // That is the list which maxUntracked bounds.
	case e.minorUsage():
		e.enlist(minor)
	default:
		e.enlist(routine)
	}
}

// hurry has the entry reported at once.
func (e *entry) hurry(now time.Duration) {
	e.enlist(urgent)
	e.note(now)
}

// minorUsage reports whether an optimistic key has used so little that the fleet
// would be within a tenth of its burst if every host had done the same.
func (e *entry) minorUsage() bool {
	const divisor = 10
	overflow, fleet := bits.Mul64(uint64(e.overdraft), divisor*e.server().Peers())
	return overflow == 0 && fleet < uint64(e.limit().Burst) && e.optimistic() && e.parts.Load() == nil
}

// takeUsage fills in an empty usage for the report numbered seq. Its charges are
// appended to room, which many usages share.
func (e *entry) takeUsage(now time.Duration, seq uint64, usage *protocol.Usage, room []protocol.Charge) []protocol.Charge {
	first := len(room)
	usage.Key = e.key()
	if e.overdraft > 0 {
		overdraft := charge{e.dirtyAt, e.overdraft, protocol.Overdraft}
		room = append(room, overdraft.report(now))
	}
	e.flags &^= dirty
	if p := e.parts.Load(); p != nil {
		u := &p.unreported
		for i := range u.charges {
			room = append(room, u.charges[i].report(now))
		}
		usage.Withheld = u.withheld
		usage.Refused, usage.Holds, usage.HoldTime = u.refused, u.holds, u.holdTime
		*u = unreported{charges: u.charges[:0], from: now}
		usage.Pause = p.pause.take(now, seq)
		e.describeHolding(now, usage)
	}
	if len(room) > first {
		usage.Charges = room[first:len(room):len(room)]
	}
	if e.optimistic() {
		e.unconfirmed = tokens.Sum(e.unconfirmed, e.overdraft)
	}
	e.overdraft = 0
	return room
}
