package agent

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/rules"
)

// Limiter applies one rule. Each key has a bucket of its own, which starts full.
type Limiter struct {
	// Each method is small enough to be inlined, so that its result stays on its caller's stack.
	verbs *verbs.Limiter
}

// Name returns the rule's name.
func (l *Limiter) Name() string { return l.verbs.Name() }

// Limit returns the limit that applies to a key.
func (l *Limiter) Limit(key string) (rules.Limit, error) { return l.verbs.Limit(key) }

// Allow spends one token if there is one. A refusal costs nothing.
func (l *Limiter) Allow(ctx context.Context, key string) (decision Decision, err error) {
	err = l.verbs.Allow(ctx, key, 1, &decision)
	return
}

// AllowN spends n tokens if they are all there. With n zero it is Peek.
func (l *Limiter) AllowN(ctx context.Context, key string, n int64) (decision Decision, err error) {
	err = l.verbs.Allow(ctx, key, n, &decision)
	return
}

// Peek spends nothing. Its decision says whether one token, or permit, is free.
func (l *Limiter) Peek(ctx context.Context, key string) (Decision, error) {
	return l.verbs.Peek(ctx, key)
}

// Wait is WaitN for one token.
func (l *Limiter) Wait(ctx context.Context, key string) error { return l.verbs.Wait(ctx, key, 1) }

// WaitN waits until it has spent n tokens. Callers are served in order. One that
// could not be served before the context's deadline gets a *ShedError at once,
// and one whose context ends has spent nothing.
func (l *Limiter) WaitN(ctx context.Context, key string, n int64) error {
	return l.verbs.Wait(ctx, key, n)
}

// Reserve spends an estimate if it is there; see the reservation's Allowed.
func (l *Limiter) Reserve(ctx context.Context, key string, estimate int64) (*Reservation, error) {
	return l.verbs.Reserve(ctx, key, estimate, &Reservation{})
}

// Refund gives n tokens back, up to the burst, even if the context has ended.
func (l *Limiter) Refund(_ context.Context, key string, n int64) error {
	return l.verbs.Refund(key, n)
}

// Charge spends n tokens whether or not they are there, even if the context has
// ended. What is lacking becomes the key's debt, which the whole fleet repays
// before it admits more.
func (l *Limiter) Charge(_ context.Context, key string, n int64) error {
	return l.verbs.Charge(key, n)
}

// Pause refuses a key on every host for d, which is at most a week, even if the
// context has ended. It never shortens a pause.
func (l *Limiter) Pause(_ context.Context, key string, d time.Duration) error {
	return l.verbs.Pause(key, d)
}

// Acquire waits for a permit, in order and shedding as WaitN does.
func (l *Limiter) Acquire(ctx context.Context, key string) (*Permit, error) {
	return l.verbs.Acquire(ctx, key, &Permit{})
}

// TryAcquire takes a permit if one is free; see the permit's Allowed.
func (l *Limiter) TryAcquire(ctx context.Context, key string) (*Permit, error) {
	return l.verbs.TryAcquire(ctx, key, &Permit{})
}
