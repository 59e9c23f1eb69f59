package envoy_test

import (
	"context"
	"testing"
	"time"

	commonv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/daemon/envoy"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

// announced is a deadline that never strikes, so that a slow machine cannot
// fail the test: only the service's own, earlier one can end an ask.
type announced struct {
	context.Context
	deadline time.Time
}

func (a announced) Deadline() (time.Time, bool) { return a.deadline, true }

func TestWhenTheLeaderIsTooSlowOnOutageDecides(t *testing.T) {
	network := etcdtest.NewProxy(t, leadertest.Start(t, testRules).Address)
	limits := agenttest.Connect(t, network.Addr())
	require.NoError(t, limits.Limiter("plan").Wait(t.Context(), "until the leader grants"))
	service := envoy.New(limits, envoy.Options{})
	network.BlackHole()

	caller := access.With(t.Context(), access.Identity{Role: access.Use})
	call := func(key string) ratelimitv3.RateLimitResponse_Code {
		response, err := service.ShouldRateLimit(announced{caller, time.Now().Add(20 * time.Millisecond)},
			&ratelimitv3.RateLimitRequest{Domain: "shop", Descriptors: []*commonv3.RateLimitDescriptor{costing(4, entry(key, "quiet"))}})
		require.NoError(t, err)
		return response.GetOverallCode()
	}
	assert.Equal(t, ok, call("group"))
	assert.EqualValues(t, 1, service.Late())
	assert.Equal(t, ok, call("plan"))
	assert.Equal(t, over, call("plan"), "a late answer keeps to the bound of local")

	network.Heal()
	require.Eventually(t, func() bool {
		level, err := limits.Limiter("group").Peek(t.Context(), "quiet")
		return err == nil && !level.Outage && level.Remaining <= 6
	}, 20*time.Second, 10*time.Millisecond, "what was admitted blind is charged")
}
