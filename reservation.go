package ration

import (
	"fmt"
	"sync/atomic"

	"github.com/ration-limiter/ration/internal/claim"
	"github.com/ration-limiter/ration/rules"
)

// Reservation is an estimate that has been spent, to be corrected once the
// real cost is known. One that is never settled costs its estimate.
type Reservation struct {
	Decision
	settled atomic.Bool

	reservationClaim //nolint:unused // Package claim reaches it through a promoted method.
	settle           func(actual int64) error
}

type reservationClaim = claim.ReservationField //nolint:unused // It keeps the embedded field unexported.

// NewReservation returns a reservation that settle corrects, for other
// implementations of Limiter. settle may be nil.
func NewReservation(decision Decision, settle func(actual int64) error) *Reservation {
	return &Reservation{Decision: decision, settle: settle}
}

// Settle refunds or charges the difference between the estimate and the real
// cost. It counts once: a second call gives ErrSettled. Settling a refused
// reservation does nothing.
func (r *Reservation) Settle(actual int64) error {
	reserved := claim.OfReservation(r)
	switch {
	case actual < 0 || actual > rules.MaxTokens:
		return fmt.Errorf("%w: a cost of %d is not between 0 and %d", ErrInvalid, actual, int64(rules.MaxTokens))
	case r.settled.Swap(true):
		return ErrSettled
	case r.settle != nil:
		return r.settle(actual)
	case reserved.Owner != nil:
		return reserved.Owner.Settle(*reserved, actual)
	}
	return nil
}
