package share

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// A key is scarce until calmSpan after its last refusal.
	calmSpan = time.Second
	// A key is overloaded after overloadIntervals of refusing while demand
	// exceeds its rate by one part in overloadDivisor, or at once at twice its rate.
	overloadIntervals = 3
	overloadDivisor   = 8
	// One part in idleDivisor of what a scarce key has yielded may lie idle in
	// shares. It is the 1% that the promise allows to be refused wrongly.
	idleDivisor = 100
)

// scarcity is how hard a key is pressed.
type scarcity struct {
	scarce bool
	// overloaded keys tell those who are held back to stop asking. Near the limit
	// that would refuse calls that tokens elsewhere could have paid for.
	overloaded bool
	// beganAt is when the scarcity began, and shownAt when it last showed.
	beganAt, shownAt time.Duration
	// keptUpAt is when the key last kept up with demand, or nearly.
	keptUpAt time.Duration
}

func (b *Tokens) gauge(now time.Duration, pressure Pressure) {
	s := &b.scarcity
	short := pressure.Refusing || pressure.Capped || slices.ContainsFunc(b.list, func(h *holder) bool { return h.capped })
	if now-s.shownAt >= calmSpan {
		s.scarce = false
	}
	if short {
		if !s.scarce {
			s.scarce, s.beganAt, s.keptUpAt = true, now, now
		}
		s.shownAt = now
	}
	demand, _ := b.Demand()
	rate := b.limit.Rate
	if !s.scarce || demand+pressure.Demand < rate+rate/overloadDivisor {
		s.keptUpAt = now
	}
	lasting := now-s.keptUpAt >= overloadIntervals*pressure.Interval
	s.overloaded = pressure.Capped || short && (lasting || demand/2 >= rate)
}

// mayIdle returns how many tokens may lie unspent in shares. While calls are
// refused each is a call wrongly refused, should the load end now; so a short
// overload is served from the reserve, and shares return as it goes on.
func (b *Tokens) mayIdle(now time.Duration) int64 {
	if !b.scarcity.scarce {
		return tokens.MaxCount
	}
	yielded := tokens.Add(b.limit.Cap, tokens.Accrued(b.limit.Rate, now-b.scarcity.beganAt))
	return yielded / idleDivisor
}
