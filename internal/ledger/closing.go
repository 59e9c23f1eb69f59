package ledger

import (
	"math"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// While a rule has allowances, each of its keys is open or closed. An open key sets
// their whole ceiling aside, so that they can grow without a look at it. A key is closed
// once it cannot, or is paused. It then sets aside only what subscribers have yet to
// confirm, and is served by asks and shares alone.

const (
	// hintDivisor gives how far below what subscribers assume a key may fall without their being told.
	hintDivisor = 20
	// If a burst refills within datedRefill, a report's delay is worth too many tokens to
	// ignore. A draw is then counted at its own time, up to mostLate ago.
	datedRefill, mostLate = 30 * time.Second, 300 * time.Millisecond
)

// lateness returns the most that a draw is dated back.
func lateness(limit *rules.Limit) time.Duration {
	if tokens.Refilled(limit.Rate, datedRefill) > limit.Burst {
		return mostLate
	}
	return 0
}

func hintSpan(limit *rules.Limit) time.Duration {
	return tokens.TimeFor(limit.Rate, limit.Burst/hintDivisor)
}

// closure is what subscribers have been told of one key.
type closure struct {
	// serial is zero while the key is open.
	serial    uint64
	confirmed bool
	closedAt  time.Duration
	hint      hint
}

// hint is the last level that subscribers were told. By it, the key is full at fullAt.
type hint struct {
	level      int64
	at, fullAt time.Duration
}

func (a *account) currentHint(at tokens.Moment) hint {
	return hint{level: a.pool.Level(), at: at.Now, fullAt: tokens.Add(at.Now, a.pool.Until(at, a.limit().Burst))}
}

func (a *account) closed() bool { return a.extra != nil && a.extra.closure.serial != 0 }

// underAllowances reports whether subscribers may take the key to be theirs to spend.
func (a *account) underAllowances() bool {
	return !a.lendsPermits() && (*a.limit() == a.rule().Limit || a.table.allowances.anyKey.Load())
}

// forAllowances returns how much the key must set aside.
func (a *account) forAllowances() int64 {
	book := &a.table.allowances.book
	most := max(book.Ceiling(), book.Booked())
	switch {
	case most == 0 || !a.underAllowances():
		return 0
	case !a.closed():
		return most
	case a.extra.closure.confirmed:
		return 0
	}
	booked, _ := book.Unconfirmed(a.extra.closure.serial)
	return booked
}

// advance brings the count up to date, with the rule's allowances and losses.
func (a *account) advance(at tokens.Moment) {
	aside := a.forAllowances() // A loss is written off before it is unbooked, so this must come first.
	if lost := a.table.allowances.losses.Load(); lost != nil && a.paid != lost.total && !a.evidence.collecting() {
		a.payLosses(at, lost, a.advanceCountingWaste(at))
	} else {
		a.count.advance(at)
	}
	a.setAside(aside)
	if aside == 0 && a.closed() {
		a.extra.closure.confirmed = true
	}
}

// guardAllowances follows every change of an account, before its report is acknowledged.
func (a *account) guardAllowances(at tokens.Moment) {
	al := &a.table.allowances
	if al.book.Ceiling() == 0 || !a.underAllowances() {
		return
	}
	if lateness(a.limit()) > 0 {
		// Refill that has paid for one late draw must not pay for another, as it would in a new account.
		a.pool.ExpectLateCharges()
		a.keepUntil(at.Now + mostLate + a.pool.Until(at, a.limit().Burst))
	}
	if !a.closed() && a.aside < al.book.Ceiling() {
		a.advance(at) // It has just become one of the rule's own keys.
	}
	switch {
	case a.closed():
	case a.hashed || !a.canSpare(at.Now, 0):
		a.close(at)
	default:
		a.hint(at)
	}
}

// canSpare reports whether the key has some tokens beyond what is set aside, and nobody goes without.
func (a *account) canSpare(now time.Duration, amount int64) bool {
	if a.hasQueue() || a.paused(now) > 0 {
		return false
	}
	book := a.tokenBook()
	if book == nil {
		return a.available() >= amount
	}
	if a.available() < amount {
		a.topUp(now)
	}
	return a.available() >= amount && book.Covered() && !book.Scarce()
}

// close takes the key out of every allowance. If there is no room for that, they all end.
func (a *account) close(at tokens.Moment) {
	al := &a.table.allowances
	if a.closed() || al.book.Ceiling() == 0 {
		return
	}
	var serial uint64
	var closed bool
	if !a.hashed && !a.overgrown() {
		serial, closed = al.book.Close(a.Name())
	}
	if closed {
		a.needExtra().closure = closure{serial: serial, closedAt: at.Now}
	} else {
		al.stop(at.Now, costlyRest)
	}
	a.advance(at)
}

// hint keeps the Remaining of a decision from an allowance near the truth.
func (a *account) hint(at tokens.Moment) {
	limit, al := a.limit(), &a.table.allowances
	if a.pool.Level() >= limit.Burst-limit.Burst/hintDivisor {
		return
	}
	last := &a.needExtra().closure.hint
	assumed := limit.Burst
	if at.Now < last.fullAt && int64(last.at) >= al.searchedAt.Load() {
		assumed = last.level + tokens.Refilled(limit.Rate, at.Now-last.at)
	}
	if assumed-a.pool.Level() > limit.Burst/hintDivisor {
		*last = a.currentHint(at)
		al.book.Hint(a.Name(), a.pool.Level())
	}
}

// reopen gives a closed key back to the allowances, once it is well clear of their ceiling.
func (a *account) reopen(at tokens.Moment) {
	if !a.closed() || a.aside > 0 {
		return
	}
	book := &a.table.allowances.book
	matters := max(book.Ceiling(), book.Booked()) > 0 && a.underAllowances()
	if matters && (book.Ceiling() == 0 || !a.canSpare(at.Now, (a.limit().Burst+book.Ceiling())/2)) {
		return
	}
	a.extra.closure = closure{hint: a.currentHint(at)}
	a.advance(at)
	book.Reopen(a.Name(), a.pool.Level())
}

// weighAllowances is weigh for a cost that is lacking, and may lie with subscribers.
func (l *Ledger) weighAllowances(at tokens.Moment, a *account, ask *heldAsk, cost int64) prospect {
	if a.paused(at.Now) > 0 || a.pool.Level() < cost {
		return lacking
	}
	a.close(at)
	a.topUp(at.Now)
	switch {
	case a.available() >= cost:
		return affordable
	case ask.Patience == 0 && at.Now >= ask.until:
		return lacking
	case a.pool.Level()-a.strandedAside() < cost:
		return lacking
	case at.Now-l.subscribersToldAt(a) > protocol.MaxHold+ask.link.Member().RoundTrip():
		return lacking // One silent subscriber must not hold up every ask.
	}
	return coming
}

// strandedAside returns how much of what is set aside lies with subscribers whose streams have ended.
func (a *account) strandedAside() int64 {
	closedBy := uint64(math.MaxUint64)
	if a.closed() {
		closedBy = a.extra.closure.serial
	}
	_, stranded := a.table.allowances.book.Unconfirmed(closedBy)
	return stranded
}

// subscribersToldAt returns when they were told to give up what the key has set aside.
func (l *Ledger) subscribersToldAt(a *account) time.Duration {
	if a.closed() {
		return a.extra.closure.closedAt
	}
	return time.Duration(max(a.table.allowances.stoppedAt.Load(), l.recovery.endedAt.Load()))
}
