package verbs

import (
	"context"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/claim"
)

// Reserve spends an estimate if it is there. It fills in and returns an empty reservation.
func (l *Limiter) Reserve(ctx context.Context, key string, estimate int64, r *ration.Reservation) (*ration.Reservation, error) {
	if err := l.Allow(ctx, key, estimate, &r.Decision); err != nil {
		return nil, err
	}
	l.Reserved(key, estimate, r)
	return r, nil
}

// Reserved completes a reservation that has the decision of a BeginAllow.
func (l *Limiter) Reserved(key string, estimate int64, r *ration.Reservation) {
	if r.Allowed && !r.Shadowed {
		reserved := claim.OfReservation(r)
		reserved.Owner, reserved.Key, reserved.Estimate = l, key, estimate
	}
}

// Settle is called by a reservation, once.
func (l *Limiter) Settle(reserved claim.Reservation, actual int64) error {
	switch {
	case actual < reserved.Estimate:
		return l.Refund(context.Background(), reserved.Key, reserved.Estimate-actual)
	case actual > reserved.Estimate:
		return l.Charge(context.Background(), reserved.Key, actual-reserved.Estimate)
	}
	return nil
}
