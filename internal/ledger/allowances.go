package ledger

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// This file is how a rule's allowances start, are divided, and stop. closing.go keeps
// them out of each key's reserve, and losses.go charges for subscribers that die.

const (
	// editRest keeps a run of edits from causing a search of the rule's keys each.
	editRest = 200 * time.Millisecond
	// Allowances that have cost too much, in messages or memory, rest for costlyRest.
	costlyRest = time.Minute
	// They cost too much if, within costSpan, there are more than noticesPerCharge
	// for each call that they have paid for, beyond freeNotices.
	costSpan                      = 10 * time.Second
	noticesPerCharge, freeNotices = 8, 10_000
)

// allowances is a rule's, on the leader.
type allowances struct {
	book allowance.Book
	// anyKey is set while what is booked may be for the rule as it was before an
	// edit, and so also for keys that have an override now.
	anyKey atomic.Bool
	// searchedAt is when low keys were last looked for.
	searchedAt           atomic.Int64
	stoppedAt, restUntil atomic.Int64
	charges              atomic.Int64
	// editedUntil is the end of the last rest that an edit caused.
	editedUntil atomic.Int64

	// losses is nil until allowances have started. stored is set once etcd has them, which
	// tells the next leader that there may have been slots, and inherited if it told this one.
	losses            atomic.Pointer[losses]
	stored, inherited atomic.Bool
	// lossMu orders changes of losses, and guards unsaved.
	lossMu  sync.Mutex
	unsaved bool

	// Guarded by Ledger.mu.
	search search
	cost   allowanceCost
}

// allowanceCost is the counts at the start of a costSpan.
type allowanceCost struct {
	from             time.Duration
	notices, charges int64
}

// stop ends the allowances, for a while at least.
func (al *allowances) stop(now, rest time.Duration) {
	al.restUntil.Store(max(al.restUntil.Load(), int64(now+rest)))
	if al.book.Ceiling() > 0 {
		al.stoppedAt.Store(int64(now))
	}
	al.book.Stop()
}

// followEdit comes before any key, or any agent, has an edited rule.
func (al *allowances) followEdit(now time.Duration, edited *rules.Rule) {
	al.anyKey.Store(true)
	al.editedUntil.Store(int64(now + editRest))
	al.stop(now, editRest)
	al.extendLosses(now, edited)
	if al.book.Booked() == 0 {
		al.anyKey.Store(false)
	}
}

// inUse reports whether the rule's table must outlast the rule.
func (al *allowances) inUse() bool { return !al.book.Empty() || al.losses.Load().unpaid(0) > 0 }

// Subscriptions implements session.Handler.
func (l handler) Subscriptions(r *session.Report) {
	for i := range r.Subscriptions {
		said := &r.Subscriptions[i]
		t := l.rulebook.Load().tables[said.Rule]
		if t == nil {
			continue
		}
		adopt := l.Recovering() && said.Held > 0
		if adopt {
			t.allowances.anyKey.Store(true)
		}
		t.allowances.book.Note(r, said, adopt)
		l.subscribed.Add(t)
		l.writeOffLost(t, r.Now)
	}
	if r.Opened {
		for _, t := range l.subscribed.All() {
			t.allowances.book.Reopened(r.Link)
		}
	}
}

// expireSubscriber writes off the allowances of an agent whose lease has ended.
func (l *Ledger) expireSubscriber(now time.Duration, m *session.Member) {
	for _, t := range l.subscribed.All() {
		t.allowances.book.Expire(m)
		l.writeOffLost(t, min(now, m.Expires()))
	}
}

// subscriptionsOf returns the most that an agent's allowances can be until its lease ends.
func (l *Ledger) subscriptionsOf(m *session.Member) (held []protocol.Subscription) {
	for _, t := range l.subscribed.All() {
		if booked := t.allowances.book.BookedTo(m); booked > 0 {
			held = append(held, protocol.Subscription{Rule: t.rule.Load().Name, Held: booked})
		}
	}
	return held
}

// reviewAllowances is an interval's work for the rules that have subscribers.
func (l *Ledger) reviewAllowances(at tokens.Moment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Recovering() || at.Now >= l.confirmedUntil() {
		return
	}
	for _, t := range l.subscribed.All() {
		l.divideAllowances(at, t)
	}
	l.subscribed.Prune(func(t *table) bool { return t.allowances.book.Empty() && t.allowances.book.Ceiling() == 0 })
}

func (l *Ledger) divideAllowances(at tokens.Moment, t *table) {
	al, book := &t.allowances, &t.allowances.book
	if book.Booked() == 0 {
		al.anyKey.Store(false)
	}
	if al.costly(at.Now) {
		al.stop(at.Now, costlyRest)
	}
	starts := book.Ceiling() == 0
	if starts && (book.Booked() > 0 || !l.mayStart(at.Now, t)) {
		if rested := time.Duration(al.restUntil.Load()); rested > at.Now {
			l.due.By(rested)
		}
		return
	}
	ceiling := allowance.Ceiling(t.rule.Load())
	// What dead subscribers may have spent must refill before others get it.
	room := max(ceiling-al.losses.Load().lacks(at.Now), 0)
	if book.Shrink(room, 0) == 0 {
		al.stop(at.Now, 0)
		return
	}
	if starts {
		book.Start(ceiling)
		al.beginLosses(at.Now)
		al.search = search{wanted: true}
	}
	if t.hashed.live.Load() > 0 { // Any later bucket finds the book started, and stops it.
		al.stop(at.Now, costlyRest)
		return
	}
	l.searchLowKeys(at, t)
	if !al.search.complete {
		l.rouse()
		return
	}
	if _, begun := book.Grow(room - book.Booked()); begun {
		al.search.wanted = true // It has missed the hints so far.
	}
}

func (l *Ledger) mayStart(now time.Duration, t *table) bool {
	rule := t.rule.Load()
	if gaveUpAt := l.recovery.gaveUpAt.Load(); gaveUpAt != nil && now-*gaveUpAt <= protocol.Lease && !protocol.Slow(&rule.Limit) {
		return false // Keys that have no account may be empty.
	}
	rested := int64(now) >= t.allowances.restUntil.Load() && now >= t.allowances.search.restUntil
	return rested && t.hashed.live.Load() == 0 && l.rulebook.Load().set.Get(rule.Name) != nil
}

func (al *allowances) costly(now time.Duration) bool {
	current := allowanceCost{from: now, notices: al.book.Sent(), charges: al.charges.Load()}
	last := al.cost
	if now-last.from >= costSpan {
		al.cost = current
	}
	return current.notices-last.notices > freeNotices+noticesPerCharge*(current.charges-last.charges)
}
