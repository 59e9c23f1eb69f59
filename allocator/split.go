package allocator

import (
	"slices"
	"time"
)

const (
	// A share's cap is capIntervals of its rate plus capCalls calls, which rides
	// out chance bunching; with less than minCapCalls it is not worth having.
	capIntervals = 2
	capCalls     = 12
	minCapCalls  = 3
	// A share changes only by more than one part in tolerance, so that noise
	// sends no grants.
	tolerance = 32
	// A key is overloaded after overloadIntervals of refusing, while demand
	// exceeds its rate by one part in overloadDivisor.
	overloadIntervals = 3
	overloadDivisor   = 8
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
	// Refusing is set when calls have lately been refused for want of tokens.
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
			p.cut(h, Share{})
		}
	}
	if p.Permits {
		p.splitPermits(pressure)
		return
	}
	room, level := p.aim(pressure)
	p.shrink(room)
	p.grow(now, room, level, pressure)
}

// aim sets each holder's target. It returns the room for all of them and the
// fair level.
func (p *Partition) aim(pressure Pressure) (room Share, level int64) {
	room = Share{Rate: p.Limit.Rate, Cap: max(min(p.lendable(), p.Limit.Cap-pressure.Queued), 0)}
	if debt := -p.Reserve.Level; debt > 0 {
		if room.Rate -= RateOf(debt, repaySpan); room.Rate <= 0 {
			room = Share{}
		}
	}
	level, total := p.fairLevel(room.Rate, pressure.Demand)
	// Headroom is half the demand, from at most three quarters of what is spare.
	headroom := min((room.Rate-total)/4*3, total/2)
	var caps int64
	for _, h := range p.holders {
		rate := min(h.demand, level)
		rate += MulDiv(rate, headroom, max(total, 1))
		h.target = Share{}
		roomy := p.Limit.Cap/minSharedBurst >= h.cost || len(p.holders) == 1 || pressure.Capped && h.demand/2 > level
		if rate >= RateOf(h.cost, time.Second) && roomy && !h.void {
			h.target = Share{rate, min(accrued(rate, capIntervals*pressure.Interval)+capCalls*h.cost, room.Cap)}
			caps = Add(caps, h.target.Cap)
		}
	}
	// What goes to nobody stays with the reserve, for those who must ask.
	room.Rate -= min(pressure.Demand, level)
	for _, h := range p.holders {
		if caps > room.Cap {
			h.target.Cap = MulDiv(h.target.Cap, room.Cap, caps)
		}
		if h.target.Cap < h.leastCap(level) {
			h.target = Share{}
			room.Rate -= min(h.demand, level)
		}
	}
	return room, level
}

// leastCap returns the smallest cap worth having. A host that wants far more
// than it gets spends each token as it comes, and needs less room.
func (h *holder) leastCap(level int64) int64 {
	if h.demand/2 > level {
		return (minCapCalls - 1) * h.cost
	}
	return minCapCalls * h.cost
}

// fairLevel divides capacity among the holders and one more claimant. It
// returns the fair level and the total that is then handed out.
func (p *Partition) fairLevel(capacity, others int64) (level, total int64) {
	wants := append(make([]int64, 0, fewHolders+1), others)
	for _, h := range p.holders {
		wants = append(wants, h.demand)
	}
	level = FairLevel(capacity, wants)
	for _, want := range wants {
		total += min(want, level)
	}
	return level, total
}

// shrink cuts shares to their targets, if that is needed for all to fit.
func (p *Partition) shrink(room Share) {
	var wanted Share
	for _, h := range p.holders {
		want := h.granted.atLeast(h.target)
		wanted = Share{Add(wanted.Rate, want.Rate), Add(wanted.Cap, want.Cap)}
	}
	short := wanted.minus(room)
	// Over the limit itself, nothing is tolerated.
	over := p.free()
	needRate, needCap := short.Rate > room.Rate/tolerance || over.Rate < 0, short.Cap > room.Cap/tolerance || over.Cap < 0
	exceeds := func(have, target int64) bool {
		return have-target > target/tolerance || have > target && (over.Rate < 0 || over.Cap < 0)
	}
	for _, h := range p.holders {
		share := h.granted
		if needRate && exceeds(share.Rate, h.target.Rate) {
			share.Rate = h.target.Rate
		}
		// Stock that is in use drains by itself, unless the key is in debt.
		draining := h.target.Cap == 0 && h.demand > 0 && share.Rate == 0 && room.Cap > 0 && over.Cap >= 0
		if needCap && !draining && exceeds(share.Cap, h.target.Cap) {
			share.Cap = h.target.Cap
		}
		p.cut(h, share)
	}
}

// grow raises shares towards their targets and tops them up from the reserve.
func (p *Partition) grow(now time.Duration, room Share, level int64, pressure Pressure) {
	// Those who are held back share all that the reserve can spare.
	var heldBack int64
	for _, h := range p.holders {
		if h.demand > level && h.target.Cap > 0 {
			heldBack++
		}
	}
	overloaded := p.overloaded(now, pressure)
	spare := p.Reserve.Level - accrued(min(pressure.Demand, level), capIntervals*pressure.Interval)
	if pressure.Queued > 0 {
		spare = 0
	}
	for _, h := range p.holders {
		if h.serial != 0 || h.void || !h.reachable() {
			continue
		}
		share := h.granted.atLeast(h.target.upTo(h.booked.plus(room.minus(p.lent).atLeast(Share{}))))
		if share.Cap < h.leastCap(level) && share.Rate > h.granted.Rate {
			continue
		}
		left := h.left(now)
		gap, capped := max(share.Cap-left, 0), false
		var tokens int64
		switch {
		case h.target.Cap == 0 || spare <= 0 || now < h.recallAfter+pressure.Interval:
			capped = h.demand > level && h.target.Cap > 0
		case h.demand > level:
			tokens = min(gap, spare/heldBack)
			capped = tokens < gap/2
		case left < share.Cap/3:
			tokens = min(gap, p.Reserve.Level/stockDivisor)
		}
		if tokens = min(tokens, p.Reserve.Level); tokens < h.cost {
			tokens = 0
		}
		capped = capped && overloaded && share.Rate >= h.target.Rate-h.target.Rate/4
		grown := share.Rate-h.granted.Rate > h.granted.Rate/tolerance || share.Rate > 0 && share.Cap-h.granted.Cap > h.granted.Cap/4
		if grown || tokens > 0 || capped != h.capped {
			h.capped, h.stock = capped, 0
			p.send(h, share, tokens)
		}
	}
}

// overloaded reports whether the key has been refusing for some time, with
// demand clearly beyond its rate, or at all with twice its rate.
// Near the limit a host that stopped asking
// would refuse calls that the others' tokens could have paid for.
func (p *Partition) overloaded(now time.Duration, pressure Pressure) bool {
	demand, _ := p.Demand()
	refusing := pressure.Refusing || pressure.Queued > 0 || slices.ContainsFunc(p.holders, func(h *holder) bool { return h.capped })
	if !refusing || demand+pressure.Demand < p.Limit.Rate+p.Limit.Rate/overloadDivisor {
		p.calmAt = now
	}
	return pressure.Capped || refusing && demand/2 >= p.Limit.Rate || now-p.calmAt >= overloadIntervals*pressure.Interval
}

// splitPermits is Split for a concurrency limit, where demand is a number of
// permits and a share is only a cap.
func (p *Partition) splitPermits(pressure Pressure) {
	level, total := p.fairLevel(p.Limit.Cap, pressure.Demand)
	contended := pressure.Queued > 0 || pressure.Refusing || p.free().Cap < 0
	for _, h := range p.holders {
		fair := min(h.demand, level)
		if contended && p.cut(h, Share{Cap: fair}) || h.serial != 0 || h.void || !h.reachable() {
			continue
		}
		most := h.booked.Cap
		if pressure.Queued == 0 {
			most += max(p.free().Cap, 0)
		}
		if !contended {
			fair += min(fair/2, (p.Limit.Cap-total)/int64(2*len(p.holders)))
		}
		if want := min(fair, most); want > h.granted.Cap {
			p.send(h, Share{Cap: want}, 0)
		}
	}
}
