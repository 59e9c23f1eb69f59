package verbs

import (
	"context"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/claim"
)

// Reserve spends an estimate if it is there. It fills in and returns an empty reservation.
func (l *Limiter) Reserve(ctx context.Context, key string, estimate int64, r *ration.Reservation) (*ration.Reservation, error) {
	began := l.agent.Now()
	if err := l.Allow(ctx, key, estimate, &r.Decision); err != nil {
		return nil, err
	}
	l.Reserved(key, estimate, began, r)
	return r, nil
}

// Reserved completes a reservation that has the decision of a BeginAllow, which
// began no earlier than the given time.
func (l *Limiter) Reserved(key string, estimate int64, began time.Duration, r *ration.Reservation) {
	if !r.Allowed || r.Shadowed {
		return
	}
	reserved := claim.OfReservation(r)
	reserved.Owner, reserved.Key, reserved.Estimate, reserved.SpentAt = l, key, estimate, began
	if t := l.known.Load(); t != nil {
		reserved.SpentAt = t.SpentAt(l.agent.stored(t, key), began, &r.Decision)
	}
}

// Settle is called by a reservation, once.
func (l *Limiter) Settle(reserved claim.Reservation, actual int64) error {
	switch {
	case actual < reserved.Estimate:
		t, err := l.tableToAdjust()
		if err != nil {
			return err
		}
		key, unused := l.agent.stored(t, reserved.Key), reserved.Estimate-actual
		if t.Find(key).Settle(unused, reserved.SpentAt) {
			return nil
		}
		return l.agent.Core.Refund(l.agent.Now(), t, key, unused, reserved.SpentAt)
	case actual > reserved.Estimate:
		return l.Charge(reserved.Key, actual-reserved.Estimate)
	}
	return nil
}
