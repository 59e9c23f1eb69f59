package share

import (
	"cmp"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// Stock is at most this part of the reserve, so that it is lent only from plenty.
	stockDivisor = 3
	// Stock is what a key loses when its holder dies. It is at most stockSpan of demand,
	// which leaves the estimate a margin within half a second, or else stockCalls calls.
	stockSpan  = time.Second / 3
	stockCalls = 8
	// Those calls are at most this part of a limit that does not refill within a lease.
	slowDivisor = 1000
	// A cost of largeCostPerHolder tokens for each holder is worth recalling parts of a token for.
	largeCostPerHolder = 4
)

// Admitted implements Lender. A holder that keeps asking gets stock that doubles,
// so that its key turns local within a few calls.
func (b *Tokens) Admitted(_ time.Duration, link *session.Link, _ int64, tight bool) {
	h := b.index[link.Member()]
	if h == nil || h.demand == 0 || !h.ready() || h.withdrawn || tight || b.scarcity.scarce {
		return
	}
	if b.onProbation(h) && h.granted.Rate == 0 {
		return
	}
	has := max(h.level, 0)
	wanted := max(2*h.lastStock, 2*h.cost, h.granted.Cap-has)
	stock := min(wanted, b.mayLose(h)-has, b.reserve.Level/stockDivisor)

	next := h.granted
	mostCap := h.booked.Cap + max(b.lendable()-b.lent.Cap, 0)
	next.Cap = max(next.Cap, min(has+stock, mostCap))
	stock = min(stock, next.Cap-has)
	if stock >= h.cost {
		h.lastStock, h.capped = stock, false
		b.grant(h, next, stock)
	}
}

// mayLose returns the most stock that a holder should have.
func (b *Tokens) mayLose(h *holder) int64 {
	fewCalls := stockCalls * h.cost
	if tokens.Accrued(b.limit.Rate, protocol.Lease) < b.limit.Cap {
		fewCalls = min(fewCalls, b.limit.Cap/slowDivisor)
	}
	return max(tokens.Accrued(h.demand, stockSpan), fewCalls)
}

// Recall implements Lender. It empties the fullest shares first, and no more than it needs.
// Holders that are held back take nothing from each other, or each recall would cause the next.
func (b *Tokens) Recall(now, _ time.Duration, link *session.Link, cost int64) bool {
	type source struct {
		*holder
		idle int64
	}
	var sources []source
	var total int64
	asker := b.index[link.Member()]
	heldBack := asker != nil && asker.spendsAll
	thorough := cost >= largeCostPerHolder*int64(len(b.list))
	for _, h := range b.list {
		if idle := h.idle(now, thorough); idle > 0 && (!heldBack || !h.spendsAll) {
			sources = append(sources, source{h, idle})
			total += idle
		}
	}
	missing := cost - b.reserve.Level
	if total < missing {
		return false
	}
	slices.SortStableFunc(sources, func(a, b source) int { return cmp.Compare(b.idle, a.idle) })
	for i := 0; i < len(sources) && missing > 0; i++ {
		missing -= sources[i].idle
		b.recall(now, sources[i].holder)
	}
	return b.Recalling()
}

// idle guesses how many tokens a recall would get from a holder. A thorough guess counts
// the parts of a token, which the reserve gains once the share is empty.
func (h *holder) idle(now time.Duration, thorough bool) int64 {
	switch {
	case h.granted.Cap == 0 || !h.link.Reachable():
		return 0
	case h.granted.Rate == 0:
		return h.level
	case thorough:
		return wholeTokens(h.exposure(now))
	default:
		return min(h.exposure(now)/milliPerToken-1, h.granted.Cap) // Levels are rounded up.
	}
}
