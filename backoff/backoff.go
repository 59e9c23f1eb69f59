// Package backoff decides whether and when a failed call is tried again:
// exponentially with full jitter, never sooner than the server asked, and
// within a budget, so that retries cannot multiply an overload.
//
//	retries := backoff.Policy{Attempts: 5}.Start()
//	for {
//		err := call(ctx)
//		if err == nil || retries.Wait(ctx) != nil {
//			return err
//		}
//	}
package backoff

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	exponential "github.com/cenkalti/backoff/v5"
)

const (
	// DefaultBase is the longest first wait.
	DefaultBase = 100 * time.Millisecond
	// DefaultMax is minutes because under a short cap many callers keep up a
	// load from which a struggling server cannot recover.
	DefaultMax = 5 * time.Minute
)

// ErrGaveUp means that the call should not be tried again. The error that
// wraps it says why.
var ErrGaveUp = errors.New("gave up retrying")

// Policy describes retries. The zero value retries for ever.
type Policy struct {
	// Base is the longest first wait; each later one may be twice as long.
	Base time.Duration
	// Max is the longest wait. A server that asks for more is not retried.
	Max time.Duration
	// Attempts counts the first try and its retries. Zero sets no limit.
	Attempts int
	// Budget, if set, is shared by the calls whose retries it limits.
	Budget *Budget
}

// Retries paces the retries of one call. It is not safe for concurrent use.
type Retries struct {
	policy     Policy
	intervals  exponential.ExponentialBackOff
	failures   int
	progressed bool
}

// Start begins a call. Use it once for each, before the first try: that is
// what earns the budget its retries.
func (p Policy) Start() *Retries {
	p.Max = cmp.Or(max(p.Max, 0), DefaultMax)
	p.Base = min(cmp.Or(max(p.Base, 0), DefaultBase), p.Max)
	if p.Budget != nil {
		p.Budget.earn()
	}
	// The library draws from an interval plus or minus a factor of it, so half
	// the ceiling with a factor of 1 is full jitter.
	return &Retries{policy: p, intervals: exponential.ExponentialBackOff{
		InitialInterval:     p.Base / 2,
		MaxInterval:         p.Max / 2,
		Multiplier:          2,
		RandomizationFactor: 1,
	}}
}

// Progress records that a try achieved something before it failed. The count
// of attempts starts again, and the next Wait returns at once.
func (r *Retries) Progress() {
	r.intervals.Reset()
	r.failures = 0
	r.progressed = true
}

// Wait sleeps until the next try is due. It returns ErrGaveUp, without
// sleeping, if the attempts or the budget are spent or ctx would expire first.
func (r *Retries) Wait(ctx context.Context) error {
	return r.WaitExactly(ctx, r.jitter())
}

// WaitAtLeast is Wait for a server that named a time, as with Retry-After.
// Jitter is added, since all its callers were told the same second.
func (r *Retries) WaitAtLeast(ctx context.Context, asked time.Duration) error {
	if asked < r.policy.Max {
		asked += min(r.jitter(), r.policy.Max-max(asked, 0))
	}
	return r.WaitExactly(ctx, asked)
}

// WaitExactly is Wait for a server that adds the jitter itself, as with gRPC's
// pushback.
func (r *Retries) WaitExactly(ctx context.Context, wait time.Duration) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.progressed = false
	r.failures++
	if err := r.permit(ctx, wait); err != nil || wait <= 0 {
		return err
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *Retries) jitter() time.Duration {
	if r.progressed {
		return 0
	}
	return min(r.intervals.NextBackOff(), r.policy.Max)
}

// permit asks the budget last, so that a retry that is not made costs nothing.
func (r *Retries) permit(ctx context.Context, wait time.Duration) error {
	deadline, bounded := ctx.Deadline()
	switch {
	case r.policy.Attempts > 0 && r.failures >= r.policy.Attempts:
		return fmt.Errorf("%w after %d attempts", ErrGaveUp, r.failures)
	case wait > r.policy.Max:
		return fmt.Errorf("%w: the server asks for %v, more than the maximum of %v", ErrGaveUp, wait, r.policy.Max)
	case bounded && time.Until(deadline) <= wait:
		return fmt.Errorf("%w: a wait of %v would pass the deadline", ErrGaveUp, wait)
	case r.policy.Budget != nil && !r.policy.Budget.spend():
		return fmt.Errorf("%w: the retry budget is spent", ErrGaveUp)
	}
	return nil
}
