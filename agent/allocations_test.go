package agent_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

func TestABusyKeyCostsNoAllocationEvenIfItsLimiterIsNotKept(t *testing.T) {
	if testing.CoverMode() != "" {
		t.Skip("coverage counters stop the verbs from being inlined")
	}
	synctest.Test(t, func(t *testing.T) {
		a, ctx := agenttest.Local(t, benchRules), t.Context()
		for name, call := range map[string]func() error{
			"Allow": func() error {
				_, err := a.Limiter("fast").Allow(ctx, "key")
				return err
			},
			"AllowAll": func() error {
				_, err := a.AllowAll(ctx, agent.Check{Rule: "fast", Key: "key", Cost: 1}, agent.Check{Rule: "other", Key: "key", Cost: 1})
				return err
			},
			"Wait": func() error { return a.Limiter("fast").Wait(ctx, "key") },
			"Charge and Refund": func() error {
				return errors.Join(a.Limiter("fast").Charge(ctx, "key", 2), a.Limiter("fast").Refund(ctx, "key", 1))
			},
			"Reserve": func() error {
				reservation, err := a.Limiter("fast").Reserve(ctx, "key", 10)
				if err != nil {
					return err
				}
				return reservation.Settle(7)
			},
			"Acquire": func() error {
				permit, err := a.Limiter("pool").Acquire(ctx, "key")
				permit.Release()
				return err
			},
		} {
			// A second of steady demand earns the key a share.
			for range 1000 {
				require.NoError(t, errors.Join(call(), call(), call()))
				time.Sleep(time.Millisecond)
			}
			var failures error
			assert.Zero(t, testing.AllocsPerRun(100, func() { failures = errors.Join(failures, call()) }), name)
			require.NoError(t, failures, name)
		}
	})
}
