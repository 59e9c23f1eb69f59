package tokens

import "time"

// reset is an operator's refill of a pool. It gave back everything that was spent
// before, so none of that may be refunded as well. A change of kind voids refunds too.
type reset struct {
	at time.Duration
	// until is when time would have given those tokens back anyway.
	until time.Duration
}

// Reset makes the pool full, and voids the refunds of all that was spent so far.
func (p *Pool) Reset(at Moment) {
	p.Fill(at, p.limit)
	p.noteReset(at, at.Now)
}

func (p *Pool) noteReset(at Moment, when time.Duration) {
	if p.reset == nil || p.reset.at < when {
		p.reset = &reset{at: when, until: at.Now + min(p.kind.untilBack(at, p.limit), maxFormer)}
	}
}

// voids may be called on nil, like the next.
func (r *reset) voids(spentAt time.Duration) bool { return r != nil && spentAt < r.at }

func (r *reset) lasts(now time.Duration) time.Duration {
	if r == nil {
		return 0
	}
	return r.until - now
}
