package allocator

import (
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// MinBurst is the fewest calls that a burst must hold to be split. A smaller
	// one stays whole, so that all of it can land on one host.
	MinBurst = 16
	// A share's cap is capIntervals of its rate plus capCalls calls, which rides
	// out chance bunching.
	capIntervals = 2
	capCalls     = 12
	// leastCalls is the smallest cap that is worth having.
	leastCalls = 3
	// Where demand is below one part in plentyDivisor, shares get that part of the
	// burst on top, up to plentyCalls each. Their calls then need no clock.
	plentyDivisor = 256
	plentyCalls   = 4096
	// A starving holder spends each token as it comes, so it may have what it
	// spends in drainSpan even when no token may lie idle.
	drainSpan = 10 * time.Millisecond
)

// Claim is what one holder wants.
type Claim struct {
	// Demand is a rate in a Share's unit, and Cost that of a typical call.
	Demand, Cost int64
	// Weight is as in Want.
	Weight int64
}

// Supply is what there is to split.
type Supply struct {
	// Limit is the whole, and Room what the shares together may have of it.
	Limit, Room Share
	// Interval is the time until the next split.
	Interval time.Duration
	// Others is the demand of callers who hold no share. They count as one holder.
	Others int64
	// MayIdle is the most tokens that should lie unspent in shares.
	MayIdle int64
	// Overloaded says that demand has been well over the limit for a while.
	Overloaded bool
	// Final says that holders cannot get more by asking.
	Final bool
}

// Target is what one holder should have.
type Target struct {
	// Share is zero if the holder does better to ask for each call.
	Share Share
	// LeastCap is the cap below which the share is not worth having.
	LeastCap int64
	// HeldBack is set if the holder wants more than is fair.
	HeldBack bool
}

// Split divides a supply max-min fairly, and fills in a target for each claim.
// It returns the fair rate of all who are left without a share.
func Split(supply Supply, claims []Claim, targets []Target) (unshared int64) {
	s := splitter{Supply: supply, holders: int64(max(len(claims), 1))}
	s.findLevel(claims)
	var caps int64
	for i, claim := range claims {
		targets[i] = s.target(claim)
		caps = tokens.Add(caps, targets[i].Share.Cap)
	}
	unshared = min(supply.Others, s.level)
	for i, claim := range claims {
		target := &targets[i]
		if caps > supply.Room.Cap {
			target.Share.Cap = tokens.MulDiv(target.Share.Cap, supply.Room.Cap, caps)
		}
		if target.Share.Cap < target.LeastCap {
			target.Share = Share{}
			unshared += Want{claim.Demand, claim.Weight}.At(s.level)
		}
	}
	return unshared
}

// splitter is the state of one Split.
type splitter struct {
	Supply
	holders int64
	// level is the fair level, and total what is handed out at it.
	level, total int64
}

// want adds a margin in an overload, when the reserve has nothing for a holder
// that is within its fair part but misses by chance. What it leaves goes to the others.
func (s *splitter) want(claim Claim) Want {
	if s.Overloaded {
		claim.Demand += claim.Demand / 4
	}
	return Want{claim.Demand, claim.Weight}
}

func (s *splitter) findLevel(claims []Claim) {
	const usualHolders = 16 // as many need no allocation
	wants := append(make([]Want, 0, usualHolders+1), Want{Amount: s.Others})
	for _, claim := range claims {
		wants = append(wants, s.want(claim))
	}
	s.level = FairLevel(s.Room.Rate, wants)
	for _, want := range wants {
		s.total += want.At(s.level)
	}
}

func (s *splitter) target(claim Claim) Target {
	fair := Want{tokens.MaxShareRate, claim.Weight}.At(s.level)
	starving := claim.Demand/2 > fair
	target := Target{LeastCap: leastCalls * claim.Cost, HeldBack: claim.Demand > fair}
	if starving {
		target.LeastCap -= claim.Cost
	}
	rate := s.withHeadroom(s.want(claim).At(s.level))
	plenty := s.plenty()
	busy := rate >= tokens.RateOf(claim.Cost, time.Second) || rate > 0 && plenty >= capCalls*claim.Cost
	fits := s.Limit.Cap/MinBurst >= claim.Cost || s.holders == 1 || starving
	if !busy || !fits {
		return target
	}
	wanted := tokens.Accrued(rate, capIntervals*s.Interval) + capCalls*claim.Cost + min(plenty, plentyCalls*claim.Cost)
	mayIdle := s.MayIdle / s.holders
	alone := s.holders == 1 && s.Others == 0
	if alone || starving && (mayIdle >= claim.Cost || s.Final) {
		mayIdle = tokens.Add(mayIdle, tokens.Accrued(claim.Demand, drainSpan)+target.LeastCap)
	}
	target.Share = Share{Rate: rate, Cap: min(wanted, mayIdle, s.Room.Cap)}
	return target
}

// withHeadroom adds up to half to a rate, so that a rise in demand stays local. A
// quarter of what is spare is left to the reserve.
func (s *splitter) withHeadroom(rate int64) int64 {
	spare := s.Room.Rate - s.total
	headroom := min(spare-spare/4, s.total/2)
	return rate + tokens.MulDiv(rate, headroom, max(s.total, 1))
}

// plenty returns the extra cap for each holder of a limit that refills within
// seconds and is hardly used.
func (s *splitter) plenty() int64 {
	const refillsWithin = 5 * time.Second
	if s.total >= s.Room.Rate/plentyDivisor || tokens.Accrued(s.Room.Rate, refillsWithin) < s.Limit.Cap {
		return 0
	}
	return s.Limit.Cap / plentyDivisor / s.holders
}
