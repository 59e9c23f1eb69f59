package share

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Permits is the Book of a concurrency limit. A share is only a cap: how many
// permits its holder may have in use. Permits that are in use beyond any share
// are a fact, and are booked in full.
type Permits struct {
	holders
	inUse int64 // by the holders, as they last said
	// recalledUntil is when permits that were recalled may be split, or recalled, again.
	recalledUntil time.Duration
}

// permitHolder is what only the holders of Permits have.
type permitHolder struct {
	inUse int64
	// admitted permits have been sent since the holder last acknowledged.
	admitted int64
	// keep is how long its remote callers may hold them, except those that it has lent on.
	keep   time.Duration
	lentOn int64
}

// NewPermits returns a book with no limit yet.
func NewPermits(key protocol.Key) *Permits { return &Permits{holders: newHolders(key)} }

func permits(n int64) allocator.Share { return allocator.Share{Cap: n} }

// Advance implements Book. Time does nothing to permits.
func (b *Permits) Advance(now time.Duration) { b.giveUpRecalls(now) }

// Reserve implements Owner.
func (b *Permits) Reserve() int64 { return b.free().Cap }

// Until implements Owner. Nobody knows when a permit will be released.
func (b *Permits) Until(cost int64) time.Duration {
	if cost > b.Reserve() {
		return tokens.Forever
	}
	return 0
}

// SetLimit implements Owner.
func (b *Permits) SetLimit(limit allocator.Share, _ int64) int64 {
	b.limit = permits(limit.Cap)
	return 0
}

// Spend implements Owner.
func (b *Permits) Spend(amount int64) { b.Pin(amount) }

// Pin implements Owner.
func (b *Permits) Pin(amount int64) { b.pinned += amount }

// Unpin implements Owner. It is how a permit is released.
func (b *Permits) Unpin(pinned, _ int64) int64 {
	b.pinned -= min(pinned, b.pinned)
	return 0
}

// InUse returns the permits that are acquired.
func (b *Permits) InUse() int64 { return b.pinned + b.inUse }

// Describe implements Owner.
func (b *Permits) Describe(_ time.Duration, usage *protocol.Usage) {
	usage.Held = b.limit
	usage.InUse = min(b.InUse(), rules.MaxTokens)
	usage.Level = max(b.lent.Cap-b.inUse, 0)
	usage.Stranded = min(b.Stranded().Cap, rules.MaxTokens)
}

// Note implements Lender. It takes every holder at its word.
func (b *Permits) Note(r *session.Report, usage *protocol.Usage, _ bool) Noted {
	b.NoteChange()
	noted := Noted{Paid: usage.Total(protocol.FromShare)}
	if r.Replay {
		return noted
	}
	// What a daemon has lent on may come into use at any moment.
	mayUse := min(usage.InUse+usage.Level, max(tokens.MaxCount-b.lent.Cap, 0))
	held := permits(max(min(usage.Held.Cap, tokens.MaxCount-b.lent.Cap), mayUse))
	h := b.index[r.Link.Member()]
	if h == nil {
		if held == none && usage.Demand == 0 {
			return noted
		}
		h = b.add(r.Link)
	}
	lent, recalling := b.lent, b.Recalling()
	moved := b.hear(h, r, usage)
	h.keep, h.lentOn = usage.Keep, usage.Lent
	if r.Grants >= h.awaited {
		h.awaited, h.admitted, h.granted = 0, 0, usage.Held.AtMost(held)
		b.book(h, held)
		if usage.Level-usage.Stranded <= h.granted.Cap { // A daemon answers first, and again when its processes have.
			b.endRecall(h)
		}
	} else {
		b.book(h, h.booked.AtLeast(permits(mayUse+h.admitted)))
	}
	b.setInUse(h, min(usage.InUse, mayUse))
	b.dropIfIdle(h)
	noted.Urgent = moved || recalling || b.lent != lent
	return noted
}

func (b *Permits) setInUse(h *holder, inUse int64) {
	b.inUse += inUse - h.inUse
	h.inUse = inUse
}

// Admitted implements Lender. The permits that the owner has just spent become
// part of the asker's share, so that it can use them again.
func (b *Permits) Admitted(_ time.Duration, link *session.Link, cost int64, _ bool) {
	b.Unpin(cost, 0)
	h := b.index[link.Member()]
	if h == nil {
		h = b.add(link.Member().Link()) // The asker's own stream may have ended.
	}
	if h == nil {
		return
	}
	h.admitted += cost
	b.setInUse(h, h.inUse+cost)
	b.book(h, h.booked.Plus(permits(cost)))
	b.send(h, h.granted.Plus(permits(cost)), 0)
}

// Recall implements Lender. Any holder may have released a permit, so all are
// asked, but at most once an interval.
func (b *Permits) Recall(now, interval time.Duration, _ *session.Link, cost int64) bool {
	if now < b.recalledUntil {
		return false
	}
	sources := slices.DeleteFunc(slices.Clone(b.list), func(h *holder) bool { return !h.link.Reachable() })
	total := b.Reserve()
	for _, h := range sources {
		total += h.granted.Cap
	}
	if total < cost {
		return false
	}
	b.recalledUntil = now + interval
	for _, h := range sources {
		b.recall(now, h)
	}
	return b.Recalling()
}

// Split implements Lender.
func (b *Permits) Split(now time.Duration, pressure Pressure) {
	wants := append(make([]allocator.Want, 0, usualHolders+1), allocator.Want{Amount: pressure.Demand})
	b.setProbation(now, false)
	for _, h := range b.list {
		wants = append(wants, allocator.Want{Amount: h.demand})
	}
	level, spare := allocator.FairLevel(b.limit.Cap, wants), b.limit.Cap
	for _, want := range wants {
		spare -= want.At(level)
	}
	contended := pressure.Queued > 0 || pressure.Short || b.overbooked()
	// Permits that are waited for, or were just recalled, stay in the reserve.
	mayGrow := pressure.Queued == 0 && now >= b.recalledUntil
	for _, h := range b.list {
		target := min(h.demand, level)
		if b.onProbation(h) {
			target = 0 // It keeps no idle permits to die with.
		}
		if contended || b.onProbation(h) {
			b.cut(h, permits(target))
		} else {
			target += min(target/2, spare/int64(2*len(b.list)))
		}
		if !mayGrow {
			target = min(target, h.inUse)
		}
		b.grant(h, target)
	}
}

// grant raises a share towards target, as far as permits are free.
func (b *Permits) grant(h *holder, target int64) {
	next := permits(target).AtMost(b.room(h))
	if h.ready() && next.Cap > h.granted.Cap && !b.overbooked() {
		b.book(h, h.booked.AtLeast(next))
		b.send(h, next, 0)
	}
}

// DescribeHolder implements Lender.
func (b *Permits) DescribeHolder(m *session.Member, usage *protocol.Usage) {
	if h := b.index[m]; h != nil {
		usage.Held, usage.InUse = h.booked.AtMost(permits(rules.MaxTokens)), min(h.inUse, rules.MaxTokens)
		usage.Keep, usage.Lent = h.keep, h.lentOn
	}
}

// SetAside pins permits that were booked to a member, so that they outlast it.
func (b *Permits) SetAside(m *session.Member, count int64) {
	b.Pin(count)
	h := b.index[m]
	if h == nil {
		return
	}
	b.book(h, h.booked.Minus(permits(count)).AtLeast(none))
	b.setInUse(h, max(h.inUse-count, 0))
	h.granted = h.granted.AtMost(h.booked)
	h.holds = h.holds && h.booked != none
}

// Withdraw implements Lender.
func (b *Permits) Withdraw() {
	for _, h := range b.list {
		b.cut(h, none)
	}
}

// Forget implements Lender. Permits are never lost.
func (b *Permits) Forget(_ time.Duration, link *session.Link, why session.Reason, _ func(int64, time.Duration)) {
	if h := b.over(link, why); h != nil {
		b.setInUse(h, 0)
		b.drop(h)
	}
}

// Audit implements Book. Too much may be booked at any time, since permits in use are a fact.
func (b *Permits) Audit() error { return b.audit() }
