package ledger

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// A share's cap is capIntervals of its rate plus capCalls calls, which rides
	// out chance bunching; with less than minCapCalls it is not worth having.
	capIntervals = 2
	capCalls     = 12
	minCapCalls  = 3
	// Where demand is below one part in plentyDivisor, shares get that part of
	// the burst on top, up to plentyCalls each.
	plentyDivisor = 256
	plentyCalls   = 4096
	// A share changes only by more than one part in tolerance, so that noise
	// sends no grants.
	tolerance = 32
	// repaySpan is the time in which the reserve's debt is to be repaid.
	repaySpan = 200 * time.Millisecond
	// splitCost spaces the splits of a key by its number of holders.
	splitCost = 20 * time.Microsecond
	// fewHolders can be split as often as anything changes.
	fewHolders = 16
)

// Pressure is what a Split must leave room for, besides the holders.
type Pressure struct {
	Interval time.Duration
	// Demand is that of callers who have no share, in the unit of Usage.Demand.
	Demand int64
	// Queued is the cost of the first ask that waits for the reserve.
	Queued int64
	// Refusing is set when calls have lately been refused, or wait, for want of tokens.
	Refusing bool
	// Capped is set when the limit is itself a share, and all that its holder can get.
	Capped bool
}

// SplitDue reports whether a split now, between intervals, is affordable.
func (p *Partition) SplitDue(now time.Duration) bool {
	return len(p.holders) <= fewHolders || now-p.splitAt >= time.Duration(len(p.holders))*splitCost
}

// Stirred reports whether demand has moved too much to wait for the interval.
func (p *Partition) Stirred() bool { return p.stirred }

// Split recomputes the shares. It cuts only where capacity is needed, and
// grows only into what is free; the holders' answers call for the next Split.
func (p *Partition) Split(now time.Duration, pressure Pressure) {
	p.splitAt, p.stirred = now, false
	for _, h := range slices.Backward(p.holders) {
		if link := h.member.Link(); link != h.link && !link.Opening() {
			p.drop(h) // It was lent a permit on a stream that had ended.
		} else if h.void {
			p.cut(h, allocator.Share{})
		}
	}
	if p.Permits {
		p.splitPermits(now, pressure)
		return
	}
	p.gauge(now, pressure)
	aim := p.aim(now, pressure)
	p.shrink(now, aim.room)
	p.grow(now, aim, pressure)
}

// aim is what a split works towards.
type aim struct {
	// room is for all shares together, and level is the fair rate.
	room  allocator.Share
	level int64
	// unsplit is the fair rate of those who have no share, and must ask.
	unsplit int64
}

// aim sets each holder's target.
func (p *Partition) aim(now time.Duration, pressure Pressure) aim {
	lendable := p.lendable()
	if pressure.Capped && pressure.Demand < p.Limit.Rate/overloadDivisor {
		lendable = p.Limit.Cap - p.Pinned // Such a share is small, and hardly anybody else wants it.
	}
	room := allocator.Share{Rate: p.Limit.Rate, Cap: max(min(lendable, p.Limit.Cap-pressure.Queued), 0)}
	if debt := -p.Reserve.Level; debt > 0 {
		if room.Rate -= tokens.RateOf(debt, repaySpan); room.Rate <= 0 {
			room = allocator.Share{}
		}
	}
	level, total := p.fairLevel(room.Rate, pressure.Demand)
	// Headroom is half the demand, from at most three quarters of what is spare.
	headroom := min((room.Rate-total)/4*3, total/2)
	idle := p.mayIdle(now) / int64(max(len(p.holders), 1))
	// A limit that refills fast and is hardly used can spare a larger cap.
	var caps, plenty int64
	if total < room.Rate/plentyDivisor && tokens.Accrued(room.Rate, protocol.Lease) >= p.Limit.Cap {
		plenty = p.Limit.Cap / plentyDivisor / int64(max(len(p.holders), 1))
	}
	for _, h := range p.holders {
		rate := min(p.want(h), level)
		rate += tokens.MulDiv(rate, headroom, max(total, 1))
		h.target = allocator.Share{}
		roomy := p.Limit.Cap/minSharedBurst >= h.cost || len(p.holders) == 1 || h.starving(level)
		calls := capCalls*h.cost + min(plenty, plentyCalls*h.cost)
		worthwhile := rate >= tokens.RateOf(h.cost, time.Second) || rate > 0 && plenty >= capCalls*h.cost
		if worthwhile && roomy && !h.void {
			most := idle
			if h.starving(level) && (idle >= h.cost || pressure.Capped) || len(p.holders) == 1 && pressure.Demand == 0 {
				most = tokens.Add(most, tokens.Accrued(h.demand, drainSpan)+h.leastCap(level))
			}
			h.target = allocator.Share{Rate: rate, Cap: min(tokens.Accrued(rate, capIntervals*pressure.Interval)+calls, most, room.Cap)}
			caps = tokens.Add(caps, h.target.Cap)
		}
	}
	unsplit := min(pressure.Demand, level)
	for _, h := range p.holders {
		if caps > room.Cap {
			h.target.Cap = tokens.MulDiv(h.target.Cap, room.Cap, caps)
		}
		if h.target.Cap < h.leastCap(level) {
			h.target = allocator.Share{}
			unsplit += min(h.demand, level)
		}
	}
	room.Rate -= unsplit
	return aim{room, level, unsplit}
}

// starving reports whether a holder wants far more than it gets, and so spends
// each token as it comes.
func (h *holder) starving(level int64) bool { return h.demand/2 > level }

// leastCap returns the smallest cap worth having.
func (h *holder) leastCap(level int64) int64 {
	if h.starving(level) {
		return (minCapCalls - 1) * h.cost
	}
	return minCapCalls * h.cost
}

// want is a holder's claim. In an overload the reserve has nothing for those who
// miss, so a host that is within its fair share gets a margin; what it spills
// goes to the others.
func (p *Partition) want(h *holder) int64 {
	if p.overloaded {
		return h.demand + h.demand/4
	}
	return h.demand
}

// fairLevel divides capacity among the holders and one more claimant. It
// returns the fair level and the total that is then handed out.
func (p *Partition) fairLevel(capacity, others int64) (level, total int64) {
	wants := append(make([]int64, 0, fewHolders+1), others)
	for _, h := range p.holders {
		wants = append(wants, p.want(h))
	}
	level = allocator.FairLevel(capacity, wants)
	for _, want := range wants {
		total += min(want, level)
	}
	return level, total
}

// shrink cuts shares to their targets, if that is needed for all to fit.
func (p *Partition) shrink(now time.Duration, room allocator.Share) {
	var wanted allocator.Share
	var lacking bool
	for _, h := range p.holders {
		want := h.granted.AtLeast(h.target)
		wanted = allocator.Share{Rate: tokens.Add(wanted.Rate, want.Rate), Cap: tokens.Add(wanted.Cap, want.Cap)}
		lacking = lacking || h.granted.Rate < h.target.Rate/2
	}
	over := p.free()
	// Nothing is tolerated over the limit itself.
	exceeds := func(have, most int64) bool {
		return have-most > most/tolerance || have > most && (over.Rate < 0 || over.Cap < 0)
	}
	needRate := exceeds(wanted.Rate, room.Rate) || lacking && wanted.Rate > room.Rate
	needCap := exceeds(wanted.Cap, room.Cap) || lacking && wanted.Cap > room.Cap
	for _, h := range p.holders {
		share := h.granted
		if needRate && exceeds(share.Rate, h.target.Rate) {
			share.Rate = h.target.Rate
		}
		// Stock that is in use drains by itself, unless the key is in debt.
		draining := h.target.Cap == 0 && h.demand > 0 && share.Rate == 0 && room.Cap > 0 && over.Cap >= 0
		hoarding := p.scarce && h.left(now) > h.target.Cap
		if hoarding || needCap && !draining && exceeds(share.Cap, h.target.Cap) {
			share.Cap = h.target.Cap
		}
		p.cut(h, share)
	}
}

// grow raises shares towards their targets and tops them up from the reserve.
func (p *Partition) grow(now time.Duration, aim aim, pressure Pressure) {
	// Those who must ask need some tokens to be there when they do.
	_, cost := p.Demand()
	spare := p.Reserve.Level - min(tokens.Accrued(aim.unsplit, capIntervals*pressure.Interval), max(p.mayIdle(now)/2, minCapCalls*cost))
	if pressure.Queued > 0 {
		spare = 0
	}
	// Those who are held back share all that the reserve can spare.
	gaps := make([]int64, 0, fewHolders)
	for _, h := range p.holders {
		if h.demand > aim.level && h.target.Cap > 0 {
			gaps = append(gaps, max(h.target.Cap-h.left(now), 0))
		}
	}
	// What the reserve gains between splits lies idle too, if its askers do not come.
	// It may be a quarter of all that may lie idle.
	mayCap := p.overloaded && (pressure.Capped || now-p.scarceAt >= calmSpan || tokens.Accrued(aim.unsplit, pressure.Interval) <= p.mayIdle(now)/4)
	portion := allocator.FairLevel(max(spare, 0), gaps)
	for _, h := range p.holders {
		if h.serial != 0 || h.void || !h.reachable() || h.target.Cap == 0 && !h.capped {
			continue
		}
		share := h.granted.AtLeast(h.target.AtMost(h.booked.Plus(aim.room.Minus(p.lent).AtLeast(allocator.Share{}))))
		if share.Cap < h.leastCap(aim.level) && share.Rate > h.granted.Rate {
			continue
		}
		gap, heldBack := max(min(share.Cap, h.target.Cap)-h.left(now), 0), h.demand > aim.level && h.target.Cap > 0
		var amount int64
		switch {
		case spare <= 0 || now < h.recallAfter+pressure.Interval:
		case heldBack:
			amount = min(gap, portion)
		case gap > share.Cap-share.Cap/3:
			amount = min(gap, p.Reserve.Level/stockDivisor)
		}
		if amount = min(amount, p.Reserve.Level); amount < h.cost {
			amount = 0
		}
		capped := heldBack && mayCap && portion <= h.target.Cap/2 && share.Rate >= h.target.Rate-h.target.Rate/4
		grown := share.Rate-h.granted.Rate > h.granted.Rate/tolerance || share.Rate > 0 && share.Cap-h.granted.Cap > h.granted.Cap/4
		if grown || amount > 0 || capped != h.capped {
			h.capped, h.stock = capped, 0
			p.send(h, share, amount)
		}
	}
}

// splitPermits is Split for a concurrency limit, where demand is a number of
// permits and a share is only a cap.
func (p *Partition) splitPermits(now time.Duration, pressure Pressure) {
	level, total := p.fairLevel(p.Limit.Cap, pressure.Demand)
	contended := pressure.Queued > 0 || pressure.Refusing || p.free().Cap < 0
	for _, h := range p.holders {
		fair := min(h.demand, level)
		if contended && p.cut(h, allocator.Share{Cap: fair}) || h.serial != 0 || h.void || !h.reachable() {
			continue
		}
		most := h.booked.Cap
		// Permits that were just recalled stay in the reserve, for whoever asks.
		if pressure.Queued == 0 && now >= p.recallAfter {
			most += max(p.free().Cap, 0)
		}
		if !contended {
			fair += min(fair/2, (p.Limit.Cap-total)/int64(2*len(p.holders)))
		}
		if want := min(fair, most); want > h.granted.Cap {
			p.send(h, allocator.Share{Cap: want}, 0)
		}
	}
}
