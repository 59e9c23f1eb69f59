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
	// repaySpan is the time in which the reserve's debt is to be repaid.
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
	b.gauge(now, pressure)
	m := move{Tokens: b, Pressure: pressure, now: now}
	claims := make([]allocator.Claim, 0, usualHolders)
	for _, h := range b.list {
		if h.withdrawn {
			b.cut(h, none)
		}
		claims = append(claims, allocator.Claim{Demand: h.demand, Cost: h.cost})
	}
	m.room = m.roomForShares()
	targets := slices.Grow(make([]allocator.Target, 0, usualHolders), len(claims))[:len(claims)]
	m.unshared = allocator.Split(allocator.Supply{
		Limit: b.limit, Room: m.room, Interval: pressure.Interval, Others: pressure.Demand,
		MayIdle: b.mayIdle(now), Overloaded: b.scarcity.overloaded, Final: pressure.Capped,
	}, claims, targets)
	m.room.Rate -= m.unshared
	m.targets = targets
	m.shrink()
	if !b.Recalling() { // What is recalled must not go straight back.
		m.grow()
	}
}

// lendable returns how much cap may be out in shares. A quarter stays with the
// reserve, for hosts that call rarely.
func (b *Tokens) lendable() int64 { return b.limit.Cap - max(b.limit.Cap/4, b.pinned) }

func (m *move) roomForShares() allocator.Share {
	lendable := m.lendable()
	if m.Capped && m.Pressure.Demand < m.limit.Rate/overloadDivisor {
		lendable = m.limit.Cap - m.pinned // Such a limit is small, and hardly anybody else wants it.
	}
	room := allocator.Share{Rate: m.limit.Rate, Cap: max(min(lendable, m.limit.Cap-m.Queued), 0)}
	if debt := -m.reserve.Level; debt > 0 {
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
	var farBelow bool
	for i, h := range m.list {
		target := m.targets[i].Share
		want := h.granted.AtLeast(target)
		wanted = allocator.Share{Rate: tokens.Add(wanted.Rate, want.Rate), Cap: tokens.Add(wanted.Cap, want.Cap)}
		farBelow = farBelow || h.granted.Rate < target.Rate/2
	}
	needRate := m.exceeds(wanted.Rate, m.room.Rate) || farBelow && wanted.Rate > m.room.Rate
	needCap := m.exceeds(wanted.Cap, m.room.Cap) || farBelow && wanted.Cap > m.room.Cap
	for i, h := range m.list {
		target, next := m.targets[i].Share, h.granted
		if needRate && m.exceeds(next.Rate, target.Rate) {
			next.Rate = target.Rate
		}
		// Stock that is in use drains by itself, unless the key is in debt.
		draining := target.Cap == 0 && h.demand > 0 && next.Rate == 0 && m.room.Cap > 0 && !m.overbooked()
		hoarding := m.scarcity.scarce && h.left(m.now) > target.Cap
		if hoarding || needCap && !draining && m.exceeds(next.Cap, target.Cap) {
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
	spare := m.spare()
	portion := m.portion(spare)
	mayCap := m.mayCap()
	for i, h := range m.list {
		target := m.targets[i]
		if !h.ready() || h.withdrawn || target.Share.Cap == 0 && !h.capped {
			continue
		}
		unlent := m.room.Minus(m.lent).AtLeast(none)
		next := h.granted.AtLeast(target.Share.AtMost(h.booked.Plus(unlent)))
		if next.Cap < target.LeastCap && next.Rate > h.granted.Rate {
			continue
		}
		heldBack := target.HeldBack && target.Share.Cap > 0
		gap := max(min(next.Cap, target.Share.Cap)-h.left(m.now), 0)
		var amount int64
		switch {
		case spare <= 0 || m.now < h.recalledAt+recallGap+m.Interval:
		case heldBack:
			amount = min(gap, portion, m.reserve.Level)
		case gap > next.Cap-next.Cap/3:
			amount = min(gap, m.reserve.Level/stockDivisor)
		}
		if amount < h.cost {
			amount = 0
		}
		nearTarget := next.Rate >= target.Share.Rate-target.Share.Rate/4
		capped := heldBack && mayCap && nearTarget && portion <= target.Share.Cap/2
		if grown(h.granted, next) || amount > 0 || capped != h.capped {
			h.capped, h.lastStock = capped, 0
			m.grant(h, next, amount)
		}
	}
}

// grown reports whether a share's growth is worth a message.
func grown(from, to allocator.Share) bool {
	return to.Rate-from.Rate > from.Rate/tolerance || to.Rate > 0 && to.Cap-from.Cap > from.Cap/4
}

// spare returns what the reserve can give to shares. Those who must ask need
// some tokens to be there when they do.
func (m *move) spare() int64 {
	const keptIntervals, keptCalls = 2, 3
	if m.Queued > 0 {
		return 0
	}
	_, cost := m.Tokens.Demand()
	needed := tokens.Accrued(m.unshared, keptIntervals*m.Interval)
	mayKeep := max(m.mayIdle(m.now)/2, keptCalls*cost)
	return m.reserve.Level - min(needed, mayKeep)
}

// portion divides spare tokens among the holders that are held back.
func (m *move) portion(spare int64) int64 {
	gaps := make([]allocator.Want, 0, usualHolders)
	for i, h := range m.list {
		if target := m.targets[i]; target.HeldBack && target.Share.Cap > 0 {
			gaps = append(gaps, allocator.Want{Amount: max(target.Share.Cap-h.left(m.now), 0)})
		}
	}
	return allocator.FairLevel(max(spare, 0), gaps)
}

// mayCap reports whether holders may be told to stop asking. What the reserve
// gains between splits then lies idle too, if its own askers do not come.
func (m *move) mayCap() bool {
	if !m.scarcity.overloaded {
		return false
	}
	littleIdles := tokens.Accrued(m.unshared, m.Interval) <= m.mayIdle(m.now)/4
	return m.Capped || littleIdles || m.now-m.scarcity.beganAt >= calmSpan
}
