package upstream

import (
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
)

// roundTripSpan holds two heartbeats, so that one slow answer never counts.
const roundTripSpan = 2 * time.Second

// roundTrips is the quickest answers of this span and of the last one that had any.
type roundTrips struct {
	current, last time.Duration
	from          time.Duration
}

func newRoundTrips(now time.Duration) roundTrips {
	return roundTrips{current: tokens.Forever, last: tokens.Forever, from: now}
}

func (r *roundTrips) add(now, took time.Duration) {
	if now-r.from >= roundTripSpan {
		*r = roundTrips{current: took, last: r.current, from: now}
	}
	r.current = min(r.current, took)
}

// least is zero until there has been an answer.
func (r *roundTrips) least() time.Duration {
	if r.current == tokens.Forever {
		return 0
	}
	return min(r.current, r.last)
}
