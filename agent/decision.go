package agent

import (
	"errors"
	"fmt"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
)

// Decision is the answer to a call.
type Decision struct {
	Allowed bool
	// Outage is set when the rule's outage policy decided, or a new leader that
	// had not heard from every agent.
	Outage bool
	// Shadowed is set when a shadow rule admitted what it would have refused.
	Shadowed bool
	// Remaining is what the whole fleet has left, as of at most an interval ago.
	Remaining int64
	// RetryAfter is how long a refused call should wait. It saturates at the
	// longest Duration when the limit will never admit the call.
	RetryAfter time.Duration
	// Rule is the rule that refused or, if none did, the one with the least left.
	Rule string
}

// The errors of this package. Test for them with errors.Is.
var (
	// ErrNotReady means that no rules have arrived yet, so there is no policy to apply.
	ErrNotReady = core.ErrNotReady
	// ErrUnknownRule means that the rule does not exist.
	ErrUnknownRule = core.ErrUnknownRule
	// ErrNeverFits means that the cost is above the key's burst.
	ErrNeverFits = core.ErrNeverFits
	// ErrInvalid means a key that is too long, a negative cost, or a verb that
	// does not suit the kind of rule.
	ErrInvalid = core.ErrInvalid
	// ErrClosed means that the agent has been closed.
	ErrClosed = core.ErrClosed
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
