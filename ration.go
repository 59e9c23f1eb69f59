// Package ration holds what every way of calling Ration has in common: the
// decisions, the errors, and the interfaces that package agent and package
// client both implement.
//
// Write against [Limits] or [Limiter] to choose between the two at start-up, or
// to put a mock in their place. They gain a method with each new verb, so a
// mock should embed the interface and define only the methods that it needs.
package ration

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/rules"
)

// Limits is all the rules of a fleet: an *agent.Agent or a *client.Client.
type Limits interface {
	// For returns the limiter of a rule, which need not exist yet.
	For(rule string) Limiter
	// AllowAll charges every check or none. The decision names the rule that refused.
	AllowAll(ctx context.Context, checks ...Check) (Decision, error)
}

// Limiter is one rule: an *agent.Limiter or a *client.Limiter. An error from it
// means a mistake, never a refusal.
type Limiter interface {
	// Name returns the rule's name.
	Name() string
	// Limit returns the limit that applies to a key.
	Limit(key string) (rules.Limit, error)

	// Allow is AllowN for one token.
	Allow(ctx context.Context, key string) (Decision, error)
	// AllowN spends n tokens if they are all there.
	AllowN(ctx context.Context, key string, n int64) (Decision, error)
	// Peek says whether one token, or permit, is free.
	Peek(ctx context.Context, key string) (Decision, error)

	// Wait is WaitN for one token.
	Wait(ctx context.Context, key string) error
	// WaitN waits until it has spent n tokens, or returns a *ShedError if that
	// could not be before the context's deadline.
	WaitN(ctx context.Context, key string, n int64) error

	// Reserve spends an estimate if it is there, to be settled later.
	Reserve(ctx context.Context, key string, estimate int64) (*Reservation, error)
	// Refund gives n tokens back. Like Charge and Pause, it counts even if the context has ended.
	Refund(ctx context.Context, key string, n int64) error
	// Charge spends n tokens whether or not they are there.
	Charge(ctx context.Context, key string, n int64) error
	// Pause refuses a key on every host for d.
	Pause(ctx context.Context, key string, d time.Duration) error

	// Acquire waits for a permit of a concurrency rule.
	Acquire(ctx context.Context, key string) (*Permit, error)
	// TryAcquire takes a permit if one is free.
	TryAcquire(ctx context.Context, key string) (*Permit, error)
}
