package agent

import "github.com/ration-limiter/ration"

// The values of package ration, so that a program needs to import only this one.
type (
	// Decision is the answer to a call.
	Decision = ration.Decision
	// Check is one limit of an AllowAll.
	Check = ration.Check
	// Permit is a place under a concurrency limit.
	Permit = ration.Permit
	// Reservation is an estimate that has been spent.
	Reservation = ration.Reservation
	// ShedError says that a call did not wait, because it could not have been served in time.
	ShedError = ration.ShedError
)

// MaxChecks is the most checks in one AllowAll.
const MaxChecks = ration.MaxChecks

// The errors of package ration, which says what each means.
var (
	ErrNotReady    = ration.ErrNotReady
	ErrUnknownRule = ration.ErrUnknownRule
	ErrNeverFits   = ration.ErrNeverFits
	ErrInvalid     = ration.ErrInvalid
	ErrForbidden   = ration.ErrForbidden
	ErrClosed      = ration.ErrClosed
	ErrShed        = ration.ErrShed
	ErrSettled     = ration.ErrSettled
)

// NewPermit is [ration.NewPermit].
func NewPermit(decision Decision, release func()) *Permit { return ration.NewPermit(decision, release) }

// NewReservation is [ration.NewReservation].
func NewReservation(decision Decision, settle func(actual int64) error) *Reservation {
	return ration.NewReservation(decision, settle)
}
