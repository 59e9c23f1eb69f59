// Package middleware puts a rule in front of a server, or behind a caller.
//
// [HTTP] and [GRPC] guard a server: they never wait, and refuse with 429 or
// RESOURCE_EXHAUSTED. [Transport] and [GRPCCaller] pace a caller: they wait
// for the rule, and retry a throttled call when that is safe.
//
// Each works with any kind of rule. Under a concurrency rule a request holds
// one permit until it ends, and its cost is ignored.
//
// Set the fields before first use, and do not copy a value afterwards.
package middleware

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/edge"
	"github.com/ration-limiter/ration/rules"
)

// Limiter is the part of [ration.Limiter] that the middleware calls.
type Limiter interface {
	Name() string
	Limit(key string) (rules.Limit, error)
	AllowN(ctx context.Context, key string, n int64) (ration.Decision, error)
	WaitN(ctx context.Context, key string, n int64) error
	TryAcquire(ctx context.Context, key string) (*ration.Permit, error)
	Acquire(ctx context.Context, key string) (*ration.Permit, error)
	Pause(ctx context.Context, key string, d time.Duration) error
}

// gate spends tokens or takes permits, whichever its rule has. It remembers
// the kind and looks again only when a verb is rejected, so an admitted request
// costs one call, and an edit of the rule's kind is still followed.
type gate struct {
	permits atomic.Bool
}

// admission is a decision and, under a concurrency rule, its permit.
type admission struct {
	ration.Decision
	permit *ration.Permit
}

func (a admission) release() {
	if a.permit != nil {
		a.permit.Release()
	}
}

// try decides without waiting.
func (g *gate) try(ctx context.Context, limiter Limiter, key string, cost int64) (admission, error) {
	return g.enter(limiter, key, func(permits bool) (admission, error) {
		if permits {
			return holding(limiter.TryAcquire(ctx, key))
		}
		decision, err := limiter.AllowN(ctx, key, cost)
		if errors.Is(err, ration.ErrNeverFits) {
			// The cost is the requester's doing, and no mistake of the server's.
			decision, err = ration.Decision{Rule: limiter.Name(), RetryAfter: edge.Never}, nil
		}
		return admission{Decision: decision}, err
	})
}

// wait returns once the request is admitted.
func (g *gate) wait(ctx context.Context, limiter Limiter, key string, cost int64) (admission, error) {
	return g.enter(limiter, key, func(permits bool) (admission, error) {
		if permits {
			return holding(limiter.Acquire(ctx, key))
		}
		return admission{}, limiter.WaitN(ctx, key, cost)
	})
}

func (g *gate) enter(limiter Limiter, key string, verb func(permits bool) (admission, error)) (admission, error) {
	permits := g.permits.Load()
	admitted, err := verb(permits)
	if err == nil || !errors.Is(err, ration.ErrInvalid) {
		return admitted, err
	}
	if limit, lookupErr := limiter.Limit(key); lookupErr != nil || permits == (limit.Kind == rules.Concurrency) {
		return admitted, err
	}
	g.permits.Store(!permits)
	return verb(!permits)
}

func holding(permit *ration.Permit, err error) (admission, error) {
	if err != nil {
		return admission{}, err
	}
	return admission{Decision: permit.Decision, permit: permit}, nil
}
