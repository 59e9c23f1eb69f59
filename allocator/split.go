package allocator

import (
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// A share's cap is capIntervals of its rate plus capCalls calls, which rides
	// out chance bunching.
	capIntervals = 2
	capCalls     = 12
	// With room for fewer than leastCalls, a share would spill much of its rate.
	leastCalls = 3
	// Where demand is below one part in plentyDivisor, shares get that part of the
	// burst on top, up to plentyCalls each. Their calls then need no clock.
	plentyDivisor = 256
	plentyCalls   = 4096
	// A starving holder may have what it spends in drainSpan on top of what may lie idle.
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
	// Short says that calls are being refused for want of tokens.
	Short bool
	// Final says that holders cannot get more by asking.
	Final bool
}

// Target is what one holder should have.
type Target struct {
	// Share is zero if the holder does better to ask for each call.
	Share Share
	// HeldBack is set if the holder has a share, and wants more than is fair.
	HeldBack bool
}

// Split divides a supply max-min fairly, and fills in a target for each claim.
// It returns the fair rate of all who are left without a share.
func Split(supply Supply, claims []Claim, targets []Target) (unshared int64) {
	s := splitter{Supply: supply, holders: int64(max(len(claims), 1))}
	s.findLevel(claims)
	var caps int64
	for i, claim := range claims {
		targets[i] = Target{Share: s.share(claim), HeldBack: claim.Demand > s.fair(claim)}
		caps = tokens.Add(caps, targets[i].Share.Cap)
	}
	unshared = min(supply.Others, s.level)
	for i, claim := range claims {
		target := &targets[i]
		if caps > supply.Room.Cap {
			target.Share.Cap = tokens.MulDiv(target.Share.Cap, supply.Room.Cap, caps)
		}
		if target.Share.Cap < s.leastCap(claim) {
			*target = Target{}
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
	if s.Short {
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

// fair returns the most that a claim can get.
func (s *splitter) fair(claim Claim) int64 {
	return Want{tokens.MaxShareRate, claim.Weight}.At(s.level)
}

// starving reports whether a holder wants twice what it can get, and so spends each token as it comes.
func (s *splitter) starving(claim Claim) bool { return claim.Demand/2 > s.fair(claim) }

// leastCap returns the smallest cap that is worth having.
func (s *splitter) leastCap(claim Claim) int64 {
	if s.starving(claim) {
		return (leastCalls - 1) * claim.Cost
	}
	return leastCalls * claim.Cost
}

func (s *splitter) share(claim Claim) Share {
	// Half as much again, from what is spare, lets a rise in demand stay local.
	rate := s.want(claim).At(s.level)
	headroom := min(s.Room.Rate-s.total, s.total/2)
	rate += tokens.MulDiv(rate, headroom, max(s.total, 1))

	// A rate is reported every interval, which less than a call a second is not worth.
	plenty := s.plenty()
	if rate < tokens.RateOf(claim.Cost, time.Second) && (rate == 0 || plenty < capCalls*claim.Cost) {
		return Share{}
	}
	wanted := tokens.Accrued(rate, capIntervals*s.Interval) + capCalls*claim.Cost + min(plenty, plentyCalls*claim.Cost)
	mayIdle := s.MayIdle / s.holders
	if s.starving(claim) && (mayIdle >= claim.Cost || s.Final) {
		mayIdle = tokens.Add(mayIdle, tokens.Accrued(claim.Demand, drainSpan)+s.leastCap(claim))
	}
	return Share{Rate: rate, Cap: min(wanted, mayIdle, s.Room.Cap)}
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
