package ledger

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
	// One part in idleDivisor of what a scarce key has yielded may lie idle in shares.
	idleDivisor = 100
	// A starving holder may have what it spends in drainSpan.
	drainSpan = 10 * time.Millisecond
)

// scarcity is how hard a key is pressed.
type scarcity struct {
	scarce bool
	// overloaded keys tell those who are held back to stop asking. Near the limit
	// that would refuse calls that tokens elsewhere could have paid for.
	overloaded bool
	// scarceAt is when the scarcity began, and pressedAt when it last showed.
	scarceAt, pressedAt time.Duration
	// copingAt is when the key last kept up with demand, or nearly.
	copingAt time.Duration
}

func (p *Partition) gauge(now time.Duration, pressure Pressure) {
	pressed := pressure.Refusing || pressure.Capped ||
		slices.ContainsFunc(p.holders, func(h *holder) bool { return h.capped })
	if p.scarce = p.scarce && now-p.pressedAt < calmSpan; pressed {
		if !p.scarce {
			p.scarce, p.scarceAt, p.copingAt = true, now, now
		}
		p.pressedAt = now
	}
	demand, _ := p.Demand()
	if !p.scarce || demand+pressure.Demand < p.Limit.Rate+p.Limit.Rate/overloadDivisor {
		p.copingAt = now
	}
	p.overloaded = pressure.Capped ||
		pressed && (demand/2 >= p.Limit.Rate || now-p.copingAt >= overloadIntervals*pressure.Interval)
}

// mayIdle returns how many tokens may lie unspent in shares. While calls are
// refused each is a call wrongly refused, should the load end now; so a short
// overload is served from the reserve, and shares return as it goes on.
func (p *Partition) mayIdle(now time.Duration) int64 {
	if !p.scarce {
		return int64(tokens.Forever)
	}
	return tokens.Add(p.Limit.Cap, tokens.Accrued(p.Limit.Rate, now-p.scarceAt)) / idleDivisor
}
