package share

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// A share changes only by more than one part in tolerance, so that noise
	// sends no grants.
	tolerance = 32
	// A debt slows the shares by what repays it in repaySpan, so that a small one
	// does not take them away.
	repaySpan = 200 * time.Millisecond
	// usualHolders are split without an allocation.
	usualHolders = 16
)

// move is one Split of a Tokens: the targets, and the steps towards them.
type move struct {
	*Tokens
	Pressure
	now time.Duration
	// room is for all shares together.
	room allocator.Share
	// unshared is the fair rate of those who have no share, and must ask.
	unshared int64
	targets  []allocator.Target // in the order of the holders
}

// Split implements Lender.
func (b *Tokens) Split(now time.Duration, pressure Pressure) {
	pressure.Short = pressure.Short || pressure.Capped
	b.scarcity.note(now, pressure.Short)
	for _, h := range b.list {
		if h.withdrawn {
			b.cut(h, none)
		}
	}
	b.setProbation(now, pressure.Lossy)
	claims, asking := b.claims(make([]allocator.Claim, 0, usualHolders), &pressure)
	m := move{Tokens: b, Pressure: pressure, now: now, room: b.roomForShares(pressure.Queued)}
	m.targets = slices.Grow(make([]allocator.Target, 0, usualHolders), len(claims))[:len(claims)]
	m.unshared = allocator.Split(allocator.Supply{
		Limit: b.limit, Room: m.room.Minus(b.Stranded()).AtLeast(none), Interval: pressure.Interval, Others: pressure.Demand + asking,
		MayIdle: b.mayIdle(now), Short: pressure.Short, Final: pressure.Capped,
	}, claims, m.targets)
	m.room.Rate -= m.unshared
	for i, h := range b.list {
		h.spendsAll = m.targets[i].HeldBack && m.mayCap()
	}
	m.shrink()
	if !b.Recalling() && !pressure.Frozen { // What is recalled must not go straight back.
		m.grow()
		m.restock()
	}
	m.dropWishes()
}

// lendable returns how much cap may be out in shares. A quarter stays with the
// reserve, for hosts that call rarely or have only just begun.
func (b *Tokens) lendable() int64 { return b.limit.Cap - max(b.limit.Cap/4, b.pinned) }

// roomForShares leaves the reserve room for a queued cost, and the rate to repay a debt.
func (b *Tokens) roomForShares(queued int64) allocator.Share {
	room := allocator.Share{Rate: b.limit.Rate, Cap: max(min(b.lendable(), b.limit.Cap-queued), 0)}
	if debt := -b.reserve.Level; debt > 0 {
		room.Rate -= tokens.RateOf(debt, repaySpan)
		if room.Rate <= 0 {
			return none
		}
	}
	return room
}

// shrink cuts shares to their targets, if that is needed for all to fit.
func (m *move) shrink() {
	var wanted allocator.Share
	starved := false
	for i, h := range m.list {
		want := h.granted.AtLeast(m.targets[i].Share)
		starved = starved || h.granted.Cap < want.Cap-want.Cap/4
		wanted = allocator.Share{Rate: tokens.Add(wanted.Rate, want.Rate), Cap: tokens.Add(wanted.Cap, want.Cap)}
	}
	needRate, needCap := m.exceeds(wanted.Rate, m.room.Rate), m.exceeds(wanted.Cap, m.room.Cap)
	// What is little of the whole can be all that the last few of many holders are due.
	needCap = needCap || starved && wanted.Cap > m.room.Cap
	for i, h := range m.list {
		target, next := m.targets[i].Share, h.granted
		if needRate && m.exceeds(next.Rate, target.Rate) {
			next.Rate = target.Rate
		}
		hoarding := m.scarcity.scarce && h.left(m.now) > target.Cap
		if hoarding || needCap && m.exceeds(next.Cap, target.Cap) {
			next.Cap = target.Cap
		}
		m.cut(h, next)
	}
}

// exceeds tolerates a little, unless that is over the limit itself.
func (m *move) exceeds(have, most int64) bool {
	return have-most > most/tolerance || have > most && m.overbooked()
}

// grow raises shares towards their targets and tops them up from the reserve.
func (m *move) grow() {
	portion, mayCap := m.portion(), m.mayCap()
	for i, h := range m.list {
		target := m.targets[i]
		if !h.ready() || h.withdrawn || target.Share.Cap == 0 && !h.capped {
			continue
		}
		unlent := m.room.Minus(m.lent).AtLeast(none)
		next := h.granted.AtLeast(target.Share.AtMost(h.booked.Plus(unlent)))
		amount := m.topUp(h, target, next, portion)
		// While the reserve can fill much of its share, a holder is right to ask.
		capped := target.HeldBack && mayCap && portion <= target.Share.Cap/2
		if grown(h.granted, next) || amount > 0 || capped != h.capped {
			h.capped, h.lastStock = capped, 0
			m.grant(h, next, amount)
		}
	}
}

// topUp returns the tokens that go with a share: to one that is held back its
// portion, and to another some when two thirds of it are empty.
func (m *move) topUp(h *holder, target allocator.Target, next allocator.Share, portion int64) (amount int64) {
	gap := min(next.Cap, target.Share.Cap) - h.left(m.now)
	switch {
	case m.Queued > 0:
	case target.HeldBack:
		amount = min(gap, portion, m.reserve.Level)
	case gap > next.Cap-next.Cap/3:
		amount = min(gap, m.reserve.Level/stockDivisor)
	}
	if amount < h.cost {
		return 0
	}
	return amount
}

// grown reports whether a share's growth is worth a message.
func grown(from, to allocator.Share) bool {
	return to.Rate-from.Rate > from.Rate/tolerance || to.Rate > 0 && to.Cap-from.Cap > from.Cap/4
}

// portion divides the reserve's tokens among the holders that are held back.
func (m *move) portion() int64 {
	gaps := make([]allocator.Want, 0, usualHolders)
	for i, h := range m.list {
		if target := m.targets[i]; target.HeldBack {
			gaps = append(gaps, allocator.Want{Amount: max(target.Share.Cap-h.left(m.now), 0)})
		}
	}
	return allocator.FairLevel(max(m.reserve.Level, 0), gaps)
}

// mayCap reports whether holders that are held back may be told to stop asking.
// What the reserve gains between splits then lies idle, if its own askers do not
// come, so early in an overload that must be little.
func (m *move) mayCap() bool {
	if m.Borrowed {
		return m.Capped // Otherwise the owner can fetch more for those who ask.
	}
	littleIdles := tokens.Accrued(m.unshared, m.Interval) <= m.mayIdle(m.now)/4
	return m.Short && (littleIdles || m.now-m.scarcity.beganAt >= calmSpan)
}
