package ration

import (
	"errors"
	"fmt"
	"time"
)

// The errors of a call. Test for them with errors.Is.
var (
	// ErrNotReady means that no rules have arrived yet, so there is no policy to apply.
	ErrNotReady = errors.New("ration: no rules have arrived yet")
	// ErrUnknownRule means that the rule does not exist.
	ErrUnknownRule = errors.New("ration: unknown rule")
	// ErrNeverFits means that the cost is above the key's burst.
	ErrNeverFits = errors.New("ration: the cost can never fit")
	// ErrInvalid means a key that is too long, a negative cost, or a verb that
	// does not suit the kind of rule.
	ErrInvalid = errors.New("ration: invalid call")
	// ErrForbidden means that a token or a certificate was rejected, by either
	// end, or that the token does not cover the rule.
	ErrForbidden = errors.New("forbidden")
	// ErrClosed means that the agent or the client has been closed.
	ErrClosed = errors.New("ration: the agent is closed")
	// ErrShed matches every ShedError.
	ErrShed = errors.New("ration: shed")
	// ErrSettled means that a reservation was settled before.
	ErrSettled = errors.New("ration: the reservation is settled already")
)

// ShedError says that a call did not wait, because it could not have been served
// before its deadline or the queue was full. It cost nothing.
type ShedError struct {
	Rule       string
	RetryAfter time.Duration
}

func (e *ShedError) Error() string {
	return fmt.Sprintf("ration: rule %q cannot serve the call in time; retry after %v", e.Rule, e.RetryAfter)
}

// Unwrap returns ErrShed.
func (e *ShedError) Unwrap() error { return ErrShed }
