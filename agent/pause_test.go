package agent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAdjustingAPausedKeyLeavesItPaused(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 100000/s}", func(t *testing.T, f *fleet) {
		h, ctx := f.hosts[0], t.Context()
		h.offer("r", "k", 1000, time.Second)
		require.NoError(t, h.Limiter("r").Pause(ctx, "k", time.Minute))
		require.NoError(t, h.Limiter("r").Refund(ctx, "k", 1))
		h.refused("r", "k", 1)
		require.NoError(t, h.Limiter("r").Charge(ctx, "k", 1))
		h.refused("r", "k", 1)
	})
}

func TestReleasingLeavesAPausedKeyPaused(t *testing.T) {
	direct(t, 1, "{name: r, concurrency: 10}", func(t *testing.T, f *fleet) {
		pool, ctx := f.hosts[0].Limiter("r"), t.Context()
		permit, err := pool.Acquire(ctx, "k")
		require.NoError(t, err)
		require.NoError(t, pool.Pause(ctx, "k", time.Minute))
		permit.Release()
		permit, err = pool.TryAcquire(ctx, "k")
		require.NoError(t, err)
		require.False(t, permit.Allowed)
	})
}
