package ledger

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// sweepRest is how long sweeps rest for each account that the last one kept. It is
	// some fifty times what reading a label costs, and more than dropping an account does.
	sweepRest = 2 * time.Microsecond
	// manyDropped accounts in one sweep make the other shards rest too. When a quota turns,
	// millions are idle at once, and the interval's work must not wait for them.
	manyDropped = 20_000
)

// dropIdle drops the accounts that are the same as none, packs those that can be,
// and returns when it may have more to do. It lets go of the lock between one lot and the next.
func (l *Ledger) dropIdle(at tokens.Moment, s *shard) (next time.Duration) {
	for next <= at.Now {
		s.locked(func() {
			for _, a := range s.idle.Take(at.Now) {
				l.lookAtFiled(at, s, a)
			}
			next = min(s.idle.Next(), l.sweepDue(at, s))
		})
	}
	return next
}

// untilLook returns when a filed account may have become idle, or packable.
func (a *account) untilLook(at tokens.Moment) time.Duration {
	if !a.packable() || a.unsaved || a.evidence.collecting() {
		return time.Second
	}
	return a.untilIdle(at)
}

func (l *Ledger) lookAtFiled(at tokens.Moment, s *shard, a *account) {
	a.advance(at)
	a.reopen(at)
	if a.turnsSoon(at) {
		s.listChanged(a) // Those with standing stock must hear of that.
		l.rouse()
	}
	switch {
	case a.untilIdle(at) == 0 && !a.evidence.collecting(): // Evidence says which of the records to come are old.
		a.shelf.drop(a)
		s.release(a)
	case !a.unsaved && s.pack(at, a): // A round of checkpoints may point to an unsaved one.
	default:
		a.followRule(at)
		s.idle.Add(at.Now, a.untilLook(at), a)
	}
}

func (f *shelf) sweepAt() time.Duration { return max(tokens.Add(f.idleAt, schedule.Step), f.restUntil) }

// sweepDue sweeps the shelves whose time has come, and returns when to do so again.
func (l *Ledger) sweepDue(at tokens.Moment, s *shard) time.Duration {
	switch {
	case s.sweepAt > at.Now:
		return s.sweepAt
	case l.Recovering():
		return at.Now + time.Second
	case int64(at.Now) < l.sweepsRestUntil.Load():
		return time.Duration(l.sweepsRestUntil.Load())
	}
	var dropped int
	for _, f := range s.shelves {
		if f.sweepAt() > at.Now {
			continue
		}
		before := f.packed.Len()
		l.sweep(at, s, f)
		dropped += before - f.packed.Len()
		f.restUntil = at.Now + max(time.Duration(f.packed.Len()*len(l.shards))*sweepRest, schedule.Step)
	}
	if dropped >= manyDropped {
		l.sweepsRestUntil.Store(int64(at.Now + time.Duration(dropped)*sweepRest))
	}
	s.sweepAt = tokens.Forever
	for _, f := range s.shelves {
		s.sweepAt = min(s.sweepAt, f.sweepAt())
	}
	return s.sweepAt
}

// sweep drops a shelf's packed accounts that are the same as none.
func (l *Ledger) sweep(at tokens.Moment, s *shard, f *shelf) {
	f.idleAt = tokens.Forever
	f.dropIdleSlots(at.Now)
	f.eachPacked(func(name string, label label) {
		if label.listed || label.idleTime() > at.Now {
			f.idleAt = min(f.idleAt, label.idleTime())
			return
		}
		a := l.find(s, f, name)
		l.update(at, a)
		if a.untilIdle(at) > 0 {
			s.touch(at, a)
			return
		}
		f.drop(a)
		s.discard(a)
	})
}

// dropShelves forgets the empty shelves of tables that a rulebook has left out.
func (s *shard) dropShelves(book *rulebook) {
	s.shelves = slices.DeleteFunc(s.shelves, func(f *shelf) bool {
		dropped := book.tables[f.table.rule.Load().Name] != f.table && f.census.live.Load() == 0
		if dropped {
			f.dropSlots()
		}
		return dropped
	})
}
