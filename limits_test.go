package ration_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/client"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
	"github.com/ration-limiter/ration/middleware"
	"github.com/ration-limiter/ration/rules"
)

// None of these refills during a test.
const testRules = `
rules:
  - {name: api, limit: 10/day}
  - {name: pool, concurrency: 1}
  - name: proxied
    limit: 10/day
    envoy: {domain: shop, descriptor: [{key: user}]}
    overrides: [{key: "@9000/min|vip", limit: 20/day}]
`

const patience = 20 * time.Second

// eachWay runs a test on an agent and on a client.
func eachWay(t *testing.T, test func(*testing.T, ration.Limits)) {
	t.Helper()
	t.Run("agent", func(t *testing.T) { test(t, agenttest.Local(t, testRules)) })
	t.Run("client", func(t *testing.T) {
		c := dial(t, daemontest.Start(t, daemon.Config{Agent: agenttest.Local(t, testRules)}).GRPC)
		require.NoError(t, c.For("api").Wait(t.Context(), "until connected"))
		test(t, c)
	})
}

func dial(t *testing.T, address string, options ...client.Option) *client.Client {
	t.Helper()
	c, err := client.Connect(t.Context(), address, append(options, client.WithTimeout(patience))...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func remaining(t *testing.T, limiter ration.Limiter, key string) int64 {
	t.Helper()
	level, err := limiter.Peek(t.Context(), key)
	require.NoError(t, err)
	return level.Remaining
}

func TestWhatHasHappenedCountsAfterTheContextHasEnded(t *testing.T) {
	eachWay(t, func(t *testing.T, limits ration.Limits) {
		api := limits.For("api")
		ctx, cancel := context.WithCancel(t.Context())
		reservation, err := api.Reserve(ctx, "", 1)
		require.NoError(t, err)
		permit, err := limits.For("pool").Acquire(ctx, "")
		require.NoError(t, err)
		cancel()

		require.NoError(t, reservation.Settle(2))
		assert.EqualValues(t, 8, remaining(t, api, ""))
		require.NoError(t, api.Charge(ctx, "", 5))
		assert.EqualValues(t, 3, remaining(t, api, ""))
		require.NoError(t, api.Refund(ctx, "", 1))
		assert.EqualValues(t, 4, remaining(t, api, ""))

		require.NoError(t, api.Pause(ctx, "", time.Hour))
		paused, err := api.Allow(t.Context(), "")
		require.NoError(t, err)
		assert.False(t, paused.Allowed)

		permit.Release()
		next, err := limits.For("pool").TryAcquire(t.Context(), "")
		require.NoError(t, err)
		assert.True(t, next.Allowed)
	})
}

func TestAKeyCannotChooseItsOwnLimit(t *testing.T) {
	eachWay(t, func(t *testing.T, limits ration.Limits) {
		ctx, proxied := t.Context(), limits.For("proxied")
		longest := "@5000/min|" + strings.Repeat("a", rules.MaxKeyBytes-len("@5000/min|"))
		// Each key starts full, so no two of them share a bucket.
		for _, key := range []string{"@5000/min|alice", "@@5000/min|alice", "@ 5000/min|alice", "@5000/min", "@bob", longest} {
			limit, err := proxied.Limit(key)
			require.NoError(t, err)
			assert.EqualValues(t, 10, limit.Burst, key)

			_, err = proxied.Allow(ctx, key)
			require.NoError(t, err)
			_, err = limits.AllowAll(ctx, ration.Check{Rule: "proxied", Key: key, Cost: 1})
			require.NoError(t, err)
			require.NoError(t, proxied.Wait(ctx, key))
			require.NoError(t, proxied.Charge(ctx, key, 3))
			require.NoError(t, proxied.Refund(ctx, key, 1))
			reservation, err := proxied.Reserve(ctx, key, 3)
			require.NoError(t, err)
			require.NoError(t, reservation.Settle(1))
			assert.EqualValues(t, 4, remaining(t, proxied, key), key)

			require.NoError(t, proxied.Pause(ctx, key, time.Hour))
			paused, err := proxied.Allow(ctx, key)
			require.NoError(t, err)
			assert.False(t, paused.Allowed, key)
		}
		assert.EqualValues(t, 20, remaining(t, proxied, "@9000/min|vip"), "an override matches the text")
		_, err := proxied.Allow(ctx, longest+"a")
		assert.ErrorIs(t, err, ration.ErrInvalid)
	})
}

// onePermit is a mock as the package's comment advises.
type onePermit struct {
	ration.Limiter
	held bool
}

func (*onePermit) Name() string { return "mock" }

func (*onePermit) Limit(string) (rules.Limit, error) {
	return rules.Limit{Kind: rules.Concurrency, Burst: 1}, nil
}

func (*onePermit) AllowN(context.Context, string, int64) (ration.Decision, error) {
	return ration.Decision{}, fmt.Errorf("%w: take a permit", ration.ErrInvalid)
}

func (m *onePermit) TryAcquire(context.Context, string) (*ration.Permit, error) {
	if m.held {
		return ration.NewPermit(ration.Decision{RetryAfter: 7 * time.Second}, nil), nil
	}
	m.held = true
	return ration.NewPermit(ration.Decision{Allowed: true}, func() { m.held = false }), nil
}

func TestAMockWorksInTheMiddleware(t *testing.T) {
	var mock ration.Limiter = &onePermit{}
	guard := &middleware.HTTP{Limiter: mock}
	for range 2 {
		var inner *httptest.ResponseRecorder
		outer := serve(guard, func() { inner = serve(guard, func() {}) })
		require.Equal(t, http.StatusOK, outer.Code)
		assert.Equal(t, http.StatusTooManyRequests, inner.Code)
		assert.Equal(t, "7", inner.Header().Get("Retry-After"))
	}
}

// serve sends one request through a guard to a handler.
func serve(guard *middleware.HTTP, handle func()) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	handler := guard.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { handle() }))
	handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	return answer
}

func TestTheMostChecksFitOneAsk(t *testing.T) {
	assert.LessOrEqual(t, ration.MaxChecks, protocol.MaxParts)
}
