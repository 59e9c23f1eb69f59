package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// lossesName is that of the hashed record in which a rule's losses are stored: the
// bucket of no width, which has every key.
const lossesName = "#0:0:"

// longestLoss outlasts a quota's longest period, for a rule that has been edited into one.
const longestLoss = unmatchedSpan

// losses is what a rule's dead subscribers may have spent of every key. Keys are too many
// to charge at once, so each pays when it is next looked at. A value never changes.
type losses struct {
	// total only grows. A key knows how much of it it has paid for.
	total int64
	// Keys with an override pay only up to totalForAny, which is the total at the last
	// loss that an edit or a failover overlapped.
	totalForAny int64
	// inherited is the total that was stored. A record may claim more, which was not.
	inherited int64
	// limit is the rule's own at the last loss.
	limit rules.Limit

	// A key that was full lacked amount at a time, and has refilled after span.
	amount   int64
	at, span time.Duration
	// grace holds that refill back, for the keys without an account that were not full
	// then: those in slots, and in a new term the fast ones that no agent remembers any more.
	grace time.Duration
}

// lacks returns how far the losses leave a key from full that nobody uses. It may
// be called on nil, like the next two.
func (l *losses) lacks(now time.Duration) int64 {
	if l == nil {
		return 0
	}
	passed := max(now-l.at-l.grace, 0)
	if passed >= l.span {
		return 0
	}
	return l.amount - tokens.MulDiv(l.amount, int64(passed), int64(l.span))
}

func (l *losses) unpaid(paid int64) int64 {
	if l == nil {
		return 0
	}
	return max(l.total-paid, 0)
}

// keepUpWith has the loss refill no slower than a limit does.
func (l *losses) keepUpWith(limit *rules.Limit) {
	if limit.Kind == rules.Bucket {
		l.span = min(l.span, tokens.TimeFor(limit.Rate, l.amount))
	}
}

// most returns the most that any key can have yet to pay.
func (l *losses) most(limit *rules.Limit) int64 { return min(l.unpaid(0), limit.Burst) }

func (al *allowances) beginLosses(now time.Duration) {
	al.lossMu.Lock()
	defer al.lossMu.Unlock()
	if al.losses.CompareAndSwap(nil, &losses{at: now - protocol.Lease}) {
		al.unsaved = true
	}
}

// writeOffLost charges every key with what the book has lost by a time.
func (l *Ledger) writeOffLost(t *table, when time.Duration) {
	al := &t.allowances
	al.lossMu.Lock()
	defer al.lossMu.Unlock()
	amount := al.book.Lost()
	if amount == 0 {
		return
	}
	var next losses
	if old := al.losses.Load(); old != nil {
		next, when = *old, max(when, old.at)
	}
	next.amount = min(next.lacks(when)+amount, rules.MaxTokens)
	next.grace = max(next.at+next.grace-when, 0)
	next.total, next.limit, next.at = tokens.Sum(next.total, amount), t.rule.Load().Limit, when
	next.span = longestLoss
	if next.limit.Kind == rules.Bucket {
		next.span = tokens.TimeFor(next.limit.Rate, next.amount)
	}
	next.grace = max(next.grace, tokens.TimeFor(next.limit.Rate, briefLack(&next.limit)))
	if al.anyKey.Load() {
		next.totalForAny, next.grace = next.total, max(next.grace, protocol.Lease)
	}
	al.losses.Store(&next)
	al.unsaved = true
	al.book.Settle(amount)
}

// extendLosses has recent losses apply to the keys that an edit gives an override. The rule
// is nil if it has been deleted.
func (al *allowances) extendLosses(now time.Duration, edited *rules.Rule) {
	al.lossMu.Lock()
	defer al.lossMu.Unlock()
	if old := al.losses.Load(); old.lacks(now) > 0 {
		next := *old
		next.totalForAny = next.total
		if edited != nil {
			next.keepUpWith(&edited.Limit)
		}
		al.losses.Store(&next)
		al.unsaved = true
	}
}

// payLosses withholds what the key has not paid for. The refill that it has wasted since it
// last did has paid for some, though not for more than it would have in a full key.
func (a *account) payLosses(at tokens.Moment, lost *losses, wasted int64) {
	unpaid := lost.unpaid(a.paid)
	switch limit := *a.limit(); {
	case a.lendsPermits() || a.closed() && a.extra.closure.confirmed:
		unpaid = 0
	case limit != lost.limit && limit != a.rule().Limit:
		unpaid = min(max(lost.totalForAny-a.paid, 0), lost.limit.Burst/2)
	}
	a.paid = lost.total
	if unpaid > 0 && (wasted < unpaid || lost.lacks(at.Now-mostLate) > 0) {
		a.writeOff(at, max(unpaid-wasted, min(unpaid, lost.lacks(at.Now))))
	}
}

// payLossesOfNew is payLosses for an account that had been full for ever, if it has no record.
func (a *account) payLossesOfNew(at tokens.Moment) {
	lost, wasted := a.table.allowances.losses.Load(), int64(tokens.MaxCount)
	if lost == nil {
		a.paid = 0
		return
	}
	if e := a.evidence; e != nil && e.snapshot != (tokens.Snapshot{}) {
		wasted = e.wasted(at.Now, &a.pool)
	}
	a.paid = min(a.paid, lost.inherited)
	a.payLosses(at, lost, wasted)
}

// takeLosses adds those that have changed to the round.
func (c *Checkpoint) takeLosses() {
	l := c.ledger
	for name, t := range l.rulebook.Load().tables {
		if lost := t.allowances.takeUnsaved(); lost != nil {
			snapshot := tokens.Snapshot{Burst: lost.amount, Drains: lost.span, Withheld: lost.totalForAny}
			state := protocol.State{Term: l.term, Serial: uint64(lost.total + lost.totalForAny), Snapshot: snapshot, WrittenOff: lost.total}
			c.lossesOf = append(c.lossesOf, t)
			c.others = append(c.others, protocol.Record{Key: protocol.Key{Rule: name, Name: lossesName}, Hashed: true, State: state, Age: -lost.at})
		}
	}
}

func (al *allowances) takeUnsaved() *losses {
	if al.losses.Load() == nil {
		return nil
	}
	al.lossMu.Lock()
	defer al.lossMu.Unlock()
	if !al.unsaved {
		return nil
	}
	al.unsaved = false
	return al.losses.Load()
}

func (al *allowances) resave() {
	al.lossMu.Lock()
	defer al.lossMu.Unlock()
	al.unsaved = true
}

// restoreLosses takes a stored record of them, unless it has a later one.
func (t *table) restoreLosses(now time.Duration, record *protocol.Record) {
	al, state := &t.allowances, &record.State
	al.lossMu.Lock()
	defer al.lossMu.Unlock()
	if old := al.losses.Load(); old != nil && old.total+old.totalForAny >= state.WrittenOff+state.Withheld {
		return
	}
	restored := &losses{
		total: state.WrittenOff, totalForAny: state.Withheld, inherited: state.WrittenOff, limit: t.rule.Load().Limit,
		amount: state.Burst, at: now - min(record.Age, protocol.MaxAge), span: state.Drains, grace: protocol.Lease,
	}
	restored.keepUpWith(&restored.limit)
	al.losses.Store(restored)
	al.stored.Store(true)
	al.inherited.Store(true)
}
