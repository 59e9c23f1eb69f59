package offer

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/sim"
)

type hanging struct{}

func (hanging) AllowAll(ctx context.Context, _ ...agent.Check) (agent.Decision, error) {
	<-ctx.Done()
	return agent.Decision{}, ctx.Err()
}

func TestAHangingCallDelaysNoOtherAndIsRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local, err := agent.Local("rules: [{name: api, limit: 1/hour}]")
		require.NoError(t, err)
		defer local.Close()
		log := Log{Rule: "api", Epoch: time.Now()}
		log.Offer(t.Context(), []Door{hanging{}, local}, slices.Values([]sim.Arrival{
			{Host: 0, Cost: 1}, {At: time.Second, Host: 1, Cost: 1}, {At: 2 * time.Second, Host: 1, Cost: 1},
		}))

		calls := log.Since(0)
		require.Len(t, calls, 3)
		assert.Equal(t, time.Second, calls[0].At)
		assert.True(t, calls[0].Allowed)
		assert.True(t, calls[1].Exact() && !calls[1].Allowed)
		assert.ErrorIs(t, calls[2].Err, context.DeadlineExceeded)
		assert.Equal(t, calls[2:], log.Since(callTimeout))
	})
}
