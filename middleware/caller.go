package middleware

import (
	"cmp"
	"context"
	"time"

	"github.com/ration-limiter/ration/backoff"
)

// defaultAttempts is low because every retry spends the rule again.
const defaultAttempts = 4

// caller is the state of a [Transport] or a [GRPCCaller].
type caller struct {
	gate   gate
	budget backoff.Budget
}

// start bounds what the policy leaves open.
func (c *caller) start(policy backoff.Policy) *backoff.Retries {
	policy.Attempts = cmp.Or(policy.Attempts, defaultAttempts)
	policy.Budget = cmp.Or(policy.Budget, &c.budget)
	return policy.Start()
}

// pauseFleet caps the pause, so that one wild answer cannot stop every host
// for days.
func pauseFleet(ctx context.Context, limiter Limiter, key string, asked time.Duration, policy backoff.Policy) {
	if asked > 0 {
		// The caller is owed the server's answer whether or not this works.
		_ = limiter.Pause(ctx, key, min(asked, cmp.Or(policy.Max, backoff.DefaultMax)))
	}
}
