package agent

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/ration-limiter/ration/rules"
)

// Reservation is an estimate that has been spent, to be corrected once the
// real cost is known. One that is never settled costs its estimate.
type Reservation struct {
	Decision
	settled atomic.Bool

	limiter  *Limiter
	key      string
	estimate int64
	settle   func(actual int64) error
}

// Reserve spends an estimate if it is there; see the reservation's Allowed.
func (l *Limiter) Reserve(ctx context.Context, key string, estimate int64) (*Reservation, error) {
	// This is small enough to inline, so the reservation can stay on the stack.
	return l.reserve(ctx, &Reservation{limiter: l, key: key, estimate: estimate})
}

func (l *Limiter) reserve(ctx context.Context, r *Reservation) (*Reservation, error) {
	var err error
	if r.Decision, err = l.AllowN(ctx, r.key, r.estimate); err != nil {
		return nil, err
	}
	return r, nil
}

// NewReservation returns a reservation that settle corrects, for other
// implementations of a Limiter's verbs. settle may be nil.
func NewReservation(decision Decision, settle func(actual int64) error) *Reservation {
	return &Reservation{Decision: decision, settle: settle}
}

// Settle refunds or charges the difference between the estimate and the real
// cost. It counts once: a second call gives ErrSettled. Settling a refused
// reservation does nothing.
func (r *Reservation) Settle(actual int64) error {
	switch {
	case actual < 0 || actual > rules.MaxTokens:
		return fmt.Errorf("%w: a cost of %d is not between 0 and %d", ErrInvalid, actual, int64(rules.MaxTokens))
	case r.settled.Swap(true):
		return ErrSettled
	case r.settle != nil:
		return r.settle(actual)
	case r.limiter == nil || !r.Allowed || r.Shadowed || actual == r.estimate:
		return nil
	case actual < r.estimate:
		return r.limiter.Refund(context.Background(), r.key, r.estimate-actual)
	default:
		return r.limiter.Charge(context.Background(), r.key, actual-r.estimate)
	}
}
