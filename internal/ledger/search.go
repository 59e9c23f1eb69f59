package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/tokens"
)

// searchStep is about how many accounts an interval's search opens. Passing one over
// costs one part in labelsPerAccount of that.
const searchStep, labelsPerAccount = 20_000, 16

// search is a pass over a rule's keys, a few shards at a time. It closes those that are
// too low for allowances, and tells subscribers of the others that are not about full.
type search struct {
	// wanted is set if a pass should begin, and complete once one has ended.
	wanted, complete bool
	// left is how many shards the present pass has to go.
	left      int
	restUntil time.Duration
}

func (l *Ledger) searchLowKeys(at tokens.Moment, t *table) {
	al, search := &t.allowances, &t.allowances.search
	if search.left == 0 && search.wanted && at.Now >= search.restUntil {
		search.wanted, search.left = false, len(l.shards)
		al.searchedAt.Store(int64(at.Now))
	}
	sent := al.book.Sent()
	for work := 0; search.left > 0 && work < searchStep; {
		search.left--
		s := &l.shards[search.left]
		s.locked(func() { work += l.searchShelf(at, s, t.parts[s.index].own) })
		search.complete = search.complete || search.left == 0
		search.restUntil = at.Now + time.Duration(work*len(l.shards))*sweepRest
	}
	al.cost.notices += al.book.Sent() - sent // These are not what the calls cost.
}

// searchShelf opens the accounts that may be low, which guards them. It returns its work.
func (l *Ledger) searchShelf(at tokens.Moment, s *shard, f *shelf) (work int) {
	if f == nil {
		return 0
	}
	guard := func(name string) {
		work++
		l.change(at, s, f, name, func(*account) {})
	}
	s.idle.Each(func(a *account) {
		if a.shelf == f {
			guard(a.Name())
		}
	})
	limit := &f.table.rule.Load().Limit
	// A label knows nothing of the losses that its key has yet to pay for.
	unpaid := min(tokens.TimeFor(limit.Rate, f.table.allowances.losses.Load().most(limit)), longestIdle)
	lowAfter := at.Now - schedule.Step - unpaid
	if lateness(limit) == 0 { // Otherwise any that is not full needs a history.
		lowAfter += min(hintSpan(limit), longestIdle)
	}
	f.eachPacked(func(name string, label label) {
		if label.unusual || label.idleTime() > lowAfter {
			guard(name)
		}
	})
	return work + f.packed.Len()/labelsPerAccount
}
