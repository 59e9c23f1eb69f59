package core

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// holding is this host's part in a busy key. Its book's limit is the share, its
// reserve is what local calls spend, and on a daemon its holders are the host's
// processes. Methods that only look may be called on nil.
type holding struct {
	book        share.Book
	refreshedAt time.Duration
	// capped is set when asking would bring nothing more.
	capped bool
	// returned tokens have left the share unspent since the last report.
	returned int64
	// usedAt is when a call last wanted the share, and refusedAt when one went without.
	usedAt, refusedAt time.Duration
	peak              peakUse
	keep              keep

	// What the server last heard.
	toldHeld              allocator.Share
	toldDemand, toldInUse int64
}

func (h *holding) advance(now time.Duration) {
	h.book.Advance(now)
	h.refreshedAt = max(h.refreshedAt, now)
}

func (h *holding) has(cost int64) bool { return h != nil && h.book.Reserve() >= cost }

func (h *holding) until(cost int64) time.Duration {
	if h == nil {
		return tokens.Forever
	}
	return h.book.Until(cost)
}

func (h *holding) hasShare() bool { return h != nil && h.book.Limit() != allocator.Share{} }
func (h *holding) hasRate() bool  { return h != nil && h.book.Limit().Rate > 0 }
func (h *holding) lends() bool    { return h != nil && h.book.HolderCount() > 0 }

// returnLater has the next report give back tokens that the share has no room for.
func (h *holding) returnLater(amount int64) { h.returned = tokens.Sum(h.returned, amount) }

// forgetStream drops what only the last stream's server can make sense of.
func (h *holding) forgetStream() { h.capped, h.returned = false, 0 }

func (e *entry) holding() *holding {
	if p := e.parts.Load(); p != nil {
		return p.holding
	}
	return nil
}

func (e *entry) needHolding(now time.Duration) *holding {
	p := e.needParts()
	if p.holding == nil {
		p.holding = &holding{book: share.New(now, e.key(), e.limit().Kind), usedAt: now, refusedAt: tokens.LongAgo}
		e.host().holdings.Add(1)
		e.enlist(active)
	}
	return p.holding
}

// noteWentWithout follows the server's refusal. For permits that alone is demand.
func (e *entry) noteWentWithout(now time.Duration) {
	if e.holding() != nil || e.lendsPermits() {
		e.needHolding(now).refusedAt = now
		e.host().agenda.rouse()
	}
}

// applyGrant changes the share. The server waits to hear of a cut, but news of
// growth can wait for the next report.
func (e *entry) applyGrant(now time.Duration, grant *protocol.Grant) {
	if e.is(untracked) {
		e.hurry(now)
		return
	}
	h := e.needHolding(now)
	old := h.book.Limit()
	cut := grant.Share.Rate < old.Rate || grant.Share.Cap < old.Cap && grant.Tokens == 0 || grant.Share.Cap == 0
	h.capped = grant.Capped
	// What an earlier grant left over may no longer be booked, so only this one's is returned.
	h.returned = h.book.SetLimit(grant.Share, grant.Tokens)
	if !e.leased(now) || e.host().closing.Load() {
		e.giveUp(now)
	}
	if !cut {
		e.needParts().refusal.forget()
	}
	if cut {
		e.hurry(now)
	} else {
		e.note(now)
	}
	e.serveWaiters(now)
	e.splitHolding(now)
}

// giveUp returns the whole share.
func (e *entry) giveUp(now time.Duration) {
	h := e.holding()
	h.capped = false
	h.returnLater(h.book.SetLimit(allocator.Share{}, 0))
	h.book.Withdraw()
	e.note(now)
}

// endLease ends a share whose lease has run out. It returns empty: under the local
// outage policy the host goes on spending what was in it.
func (e *entry) endLease(now time.Duration) {
	h := e.holding()
	if !h.hasShare() {
		return
	}
	held, left := h.book.Limit(), max(h.book.Reserve(), 0)
	e.giveUp(now)
	h.returned = 0
	if e.rule().OnOutage == rules.Local {
		e.fallback(now).takeOver(held, left)
	}
}

// refitHolding follows an edit. A share of another kind of limit means nothing now.
func (e *entry) refitHolding(now time.Duration) {
	h := e.holding()
	h.capped = false
	if !share.Suits(h.book, e.limit().Kind) {
		share.Close(h.book)
		h.book, h.returned = share.New(now, e.key(), e.limit().Kind), 0
		e.note(now)
	}
}

// passOn gives what has come back to the share to whoever waits for it.
func (e *entry) passOn(now time.Duration) {
	h := e.holding()
	if held := h.book.Held(); held.AtLeast(h.toldHeld) != held {
		e.hurry(now) // The server has cut the share, and waits for this.
	} else {
		e.note(now)
	}
	e.serveWaiters(now)
}

// describeHolding fills in what a usage says of the share and of demand.
func (e *entry) describeHolding(now time.Duration, usage *protocol.Usage) {
	usage.Demand, usage.Cost = e.demand(now)
	usage.Standing, _ = e.standing()
	if usage.Demand == 0 && e.holding() == nil {
		return
	}
	h := e.needHolding(now)
	h.book.Describe(now, usage)
	h.keep.tell(now, e.server(), h.book.Lent().Cap, usage)
	if e.host().closing.Load() && e.host().relay.Load() == nil {
		// The program is done with its own permits. A daemon's callers are not.
		usage.InUse = max(usage.InUse-h.book.Pinned(), 0)
	}
	usage.Returned, h.returned = h.returned, 0
	h.toldHeld, h.toldDemand, h.toldInUse = h.book.Held(), usage.Demand, usage.InUse
}

// visit is an active entry's work for one interval. It reports whether the
// entry stays active.
func (e *entry) visit(now time.Duration) bool {
	e.serveWaiters(now)
	p := e.needParts()
	if p.waiters != nil && p.waiters.idle(now) {
		p.waiters = nil
	}
	if demand, _ := e.demand(now); (demand > 0 || p.holding != nil) && e.reviewHolding(now, demand) {
		e.host().rested = true
		return false
	}
	return p.holding != nil || p.waiters != nil
}

// reviewHolding reports whether the entry may rest.
func (e *entry) reviewHolding(now time.Duration, demand int64) (rests bool) {
	h, interval := e.needHolding(now), e.server().Interval()
	unused := now-h.usedAt > e.keepsShareFor(protocol.Lease) || e.host().closing.Load()
	if demand == 0 && unused && h.hasShare() {
		e.needParts().standing = 0
		e.giveUp(now)
	}
	e.writeOffGone(now)
	e.splitHolding(now)
	stands, missed := e.onlyStands(), false
	if h.lends() {
		if !stands {
			h.book.NoteChange()
		}
		missed = h.book.Tell(now, now-interval, func() protocol.State { return e.host().relay.Load().state(now, e) })
	}
	demandMoved := max(demand-h.toldDemand, h.toldDemand-demand) > h.toldDemand/4
	// Processes spend unseen, so silence about a key must not vouch for them.
	if demandMoved || h.book.Held() != h.toldHeld || h.book.Lent() != (allocator.Share{}) && !stands {
		e.note(now)
	}
	p := e.needParts()
	if !e.is(dirty) && demand == 0 && h.book.Held() == (allocator.Share{}) && !h.lends() && p.calls == 0 {
		p.holding = nil
		e.host().holdings.Add(-1)
	}
	return stands && !missed && !e.is(dirty)
}

// splitHolding divides the host's share among the processes that want it, and
// the daemon's own callers.
func (e *entry) splitHolding(now time.Duration) {
	h, interval := e.holding(), e.server().Interval()
	if !h.lends() {
		return
	}
	pressure := share.Pressure{Interval: interval, Borrowed: true, Capped: h.capped}
	pressure.Short = now-h.refusedAt <= interval || e.hasWaiters()
	pressure.Demand, _ = e.ownDemand(now)
	if e.hasWaiters() {
		pressure.Queued = e.waiters().FirstCost()
	}
	h.book.Split(now, pressure)
}
