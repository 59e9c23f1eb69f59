package share

import (
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// A key is scarce until calmSpan after it was last short of tokens.
	calmSpan = time.Second
	// One part in idleDivisor of what a scarce key has yielded may lie idle in
	// shares. It is the 1% that the promise allows to be refused wrongly.
	idleDivisor = 100
)

// scarcity is whether a key has lately been short of tokens, and since when.
type scarcity struct {
	scarce           bool
	beganAt, shortAt time.Duration
}

func (s *scarcity) note(now time.Duration, short bool) {
	if now-s.shortAt >= calmSpan {
		s.scarce = false
	}
	if !short {
		return
	}
	if !s.scarce {
		s.scarce, s.beganAt = true, now
	}
	s.shortAt = now
}

// Scarce reports whether the key has lately been short of tokens.
func (b *Tokens) Scarce() bool { return b.scarcity.scarce }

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

// AboutToRunShort reports whether demand exceeds a limit that is too small to spare
// one idle call. Shares must then go before the first refusal, which would be too late.
func (b *Tokens) AboutToRunShort(others int64) bool {
	demand, cost := b.Demand()
	return b.limit.Rate > 0 && demand+others > b.limit.Rate && b.limit.Cap/idleDivisor < cost
}
