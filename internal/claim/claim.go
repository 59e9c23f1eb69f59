// Package claim is what an agent writes into a permit or a reservation, to be
// told of its end. A closure would do the same job, but would allocate.
package claim

import "time"

// Permit is a place under a concurrency limit.
type Permit struct {
	// Owner is nil if no place was taken.
	Owner interface {
		Release(key string, since time.Duration)
	}
	Key string
	// Place takes the permit back without a lock, if it can.
	Place interface{ Release() bool }
	// Since is when the permit was taken, or zero if its rule does not time permits.
	Since time.Duration
}

// Reservation is an estimate that was spent.
type Reservation struct {
	// Owner is nil if nothing was spent.
	Owner interface {
		Settle(reserved Reservation, actual int64) error
	}
	Key      string
	Estimate int64
	// SpentAt is the earliest that it was spent. What time has given back since is not refunded.
	SpentAt time.Duration
}

// The public types embed these fields under unexported aliases. They export
// nothing, so only code that can import this package reaches a claim.
type (
	PermitField      struct{ claim Permit }
	ReservationField struct{ claim Reservation }
)

func (f *PermitField) permit() *Permit                { return &f.claim }
func (f *ReservationField) reservation() *Reservation { return &f.claim }

// OfPermit returns the claim of a *ration.Permit.
func OfPermit(p interface{ permit() *Permit }) *Permit { return p.permit() }

// OfReservation returns the claim of a *ration.Reservation.
func OfReservation(r interface{ reservation() *Reservation }) *Reservation { return r.reservation() }
