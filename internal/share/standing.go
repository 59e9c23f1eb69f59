package share

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// A quota's customer may come back to a host only after minutes, and so never be busy there.
// The host then keeps standing stock: a few calls, which each report tops up.

// wishSpan is how long a process's wish for standing stock waits for its daemon's.
const wishSpan = time.Second

// StandingStock returns what a host keeps of a key for calls of a cost, which is zero if it keeps none.
func StandingStock(limit *rules.Limit, cost int64) int64 {
	stock := min(stockCalls*cost, MostStanding(limit))
	if stock < cost {
		return 0
	}
	return stock
}

// MostStanding returns the most standing stock of one host.
func MostStanding(limit *rules.Limit) int64 {
	if limit.Kind != rules.Quota {
		return 0
	}
	return limit.Burst / slowDivisor
}

// Standing returns the standing stock that the holders wish for, and whether all is quiet
// among them: they need no look until one of them reports.
func (b *Tokens) Standing() (wished int64, quiet bool) {
	quiet = true
	for _, h := range b.list {
		wished = tokens.Sum(wished, h.standing)
		quiet = quiet && h.booked != none && h.demand == 0 && h.ready() && !h.withdrawn
	}
	return wished, quiet
}

// restock tops standing stock up, once half of it is spent.
func (m *move) restock() {
	if m.scarcity.scarce || m.Lossy || m.Queued > 0 {
		return
	}
	most := m.room.Cap
	if !m.Borrowed {
		most = min(most, m.limit.Cap/idleDivisor) // Should every host die at once, the promise still holds.
	}
	evenPart := max(most/int64(max(len(m.list), 1)), 1)
	var standing int64
	for _, h := range m.list {
		if h.standing > 0 && h.demand == 0 {
			standing += max(h.level, 0)
		}
	}
	for _, h := range m.list {
		has, wished := max(h.level, 0), min(h.standing, evenPart)
		if 2*has > wished || !h.ready() || h.withdrawn || h.granted.Rate > 0 || m.onProbation(h) {
			continue
		}
		spare := m.reserve.Level
		if !m.Borrowed {
			spare /= stockDivisor
		}
		if amount := min(wished-has, spare, m.room.Cap-m.lent.Cap, most-standing); amount > 0 {
			standing += amount
			m.grant(h, allocator.Share{Cap: max(h.granted.Cap, has+amount)}, amount)
		}
	}
}

// dropWishes forgets the holders that have wished for standing stock in vain.
func (m *move) dropWishes() {
	for _, h := range slices.Backward(m.list) {
		if h.standing > 0 && h.booked == none && (!m.Borrowed || m.now-h.levelAt > wishSpan) {
			h.standing = 0
			m.dropIfIdle(h)
		}
	}
}
