package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// Stock is at most this part of the reserve, so that it is lent only from plenty.
	stockDivisor = 3
	// Stock is at most stockSpan of demand, or stockCalls calls if that is more.
	// It is what a key loses when its holder dies.
	stockSpan  = 500 * time.Millisecond
	stockCalls = 8
	// recallGap spaces recalls that disturb shares in use.
	recallGap = 5 * time.Millisecond
)

// lendable returns how much cap may be out in shares. The rest stays with the
// reserve, for hosts that call rarely.
func (p *Partition) lendable() int64 {
	if p.Permits {
		return p.Limit.Cap - p.Pinned
	}
	return min(p.Limit.Cap-p.Limit.Cap/4, p.Limit.Cap-p.Pinned)
}

// Asked notes an ask, and reports whether it is a holder's. One that asks no
// longer takes itself to be capped.
func (p *Partition) Asked(link *Link) bool {
	h := p.index[link.member]
	if h != nil && h.serial == 0 {
		h.capped = false
	}
	return h != nil
}

// Restock follows an admitted ask: a holder that keeps asking gets stock that
// doubles, so that its key turns local within a few calls.
func (p *Partition) Restock(link *Link) {
	h := p.index[link.member]
	if h == nil || h.demand == 0 || h.serial != 0 || h.void || !h.reachable() || p.Permits || p.scarce {
		return
	}
	stock := max(2*h.stock, 2*h.cost, h.granted.Cap-max(h.level, 0))
	stock = min(stock, max(tokens.Accrued(h.demand, stockSpan), stockCalls*h.cost), p.Reserve.Level/stockDivisor)
	share := h.granted
	grown := min(max(h.level, 0)+stock, h.booked.Cap+max(p.lendable()-p.lent.Cap, 0))
	share.Cap = max(share.Cap, grown)
	if stock = min(stock, share.Cap-max(h.level, 0)); stock >= h.cost {
		h.stock, h.capped = stock, false
		p.send(h, share, stock)
	}
}

// LendPermits adds permits from the reserve to a member's share. It follows the
// answer that admits them.
func (p *Partition) LendPermits(now time.Duration, link *Link, permits int64) {
	h := p.index[link.member]
	if h == nil {
		if h = p.admit(now, link); h == nil {
			p.Credit(0)
			return
		}
	}
	if h.link != link && link == link.member.Link() {
		h.link, h.serial = link, 0 // Its last permit was lent on a stream that had ended.
	}
	p.book(h, h.booked.Plus(allocator.Share{Cap: permits}))
	p.send(h, h.granted.Plus(allocator.Share{Cap: permits}), 0)
}

// Recalling reports whether a recall is under way.
func (p *Partition) Recalling() bool { return p.recalling > 0 }

// Recall empties the shares whose idle tokens could make the reserve hold
// cost. It reports whether there were any.
func (p *Partition) Recall(now, interval time.Duration, cost int64) bool {
	type source struct {
		*holder
		idle int64
	}
	var sources []source
	missing, total := cost-p.Reserve.Level, int64(0)
	for _, h := range p.holders {
		if h.granted.Cap == 0 || !h.reachable() {
			continue
		}
		if idle := p.idle(now, h); idle > 0 {
			sources, total = append(sources, source{h, idle}), total+idle
		}
	}
	if total < missing {
		return false
	}
	slices.SortStableFunc(sources, func(a, b source) int { return cmp.Compare(b.idle, a.idle) })
	for _, s := range sources {
		if p.Permits {
			// Any holder may have released one, so all are asked, but seldom.
			p.recallAfter = now + interval
		} else if missing <= 0 {
			break
		}
		s.recallAfter = now + recallGap
		missing -= s.idle
		if p.cut(s.holder, allocator.Share{Rate: s.granted.Rate}) && !s.recalled {
			s.recalled = true
			p.recalling++
		}
	}
	return p.recalling > 0
}

// idle guesses how many tokens a recall would get from a holder.
func (p *Partition) idle(now time.Duration, h *holder) int64 {
	switch {
	case h.granted.Rate == 0 && !p.Permits:
		return max(h.level, 0)
	case now < max(p.recallAfter, h.recallAfter):
		return 0
	case p.Permits:
		return h.granted.Cap
	case !h.capped:
		return min(h.exposure(now)/milliPerToken-1, h.granted.Cap) // Levels are rounded up.
	}
	return min(h.left(now), h.granted.Cap)
}

// left guesses how many tokens a holder has, if it has kept up its demand since
// it was last heard.
func (h *holder) left(now time.Duration) int64 {
	heard := max(h.asOf, time.Duration(h.member.heard.Load()))
	return max(h.exposure(now)/milliPerToken-tokens.Accrued(h.demand, now-heard), 0)
}
