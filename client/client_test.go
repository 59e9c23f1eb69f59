package client_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/client"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/serve"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
	"github.com/ration-limiter/ration/middleware"
)

const testRules = `
rules:
  - {name: api, limit: 10/day}
  - {name: many, limit: 1000/day}
  - {name: fast, limit: 20/s, burst: 1}
  - {name: vendor, limit: 5/min, strict: true}
  - {name: pool, concurrency: 1}
  - {name: tuned, concurrency: 9, target_latency: 50ms}
  - {name: plan, quota: 100/month, timezone: Europe/Berlin}
  - {name: trial, limit: 0/s, shadow: true}
  - {name: free, limit: unlimited}
  - {name: huge, limit: 1000000000/s}
`

const patience = 10 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startDaemon(tb testing.TB, config daemon.Config) *daemontest.Daemon {
	tb.Helper()
	if config.Agent == nil {
		config.Agent = agenttest.Local(tb, testRules)
	}
	return daemontest.Start(tb, config)
}

func dialOnly(tb testing.TB, address string, options ...client.Option) *client.Client {
	tb.Helper()
	c, err := client.Connect(tb.Context(), address, append([]client.Option{client.WithTimeout(patience)}, options...)...)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, c.Close()) })
	return c
}

func awaitDaemon(tb testing.TB, c *client.Client) {
	tb.Helper()
	require.Eventually(tb, func() bool { _, err := c.Limiter("huge").Limit(""); return err == nil }, patience, time.Millisecond)
}

func connect(tb testing.TB, address string, options ...client.Option) *client.Client {
	tb.Helper()
	c := dialOnly(tb, address, options...)
	awaitDaemon(tb, c)
	return c
}

func start(tb testing.TB) *client.Client {
	tb.Helper()
	return connect(tb, startDaemon(tb, daemon.Config{}).GRPC)
}

func remaining(t *testing.T, limiter *client.Limiter) int64 {
	t.Helper()
	level, err := limiter.Peek(t.Context(), "")
	require.NoError(t, err)
	return level.Remaining
}

func TestConcurrentCallsEachGetTheirOwnAnswer(t *testing.T) {
	c := start(t)
	var admitted atomic.Int64
	var callers sync.WaitGroup
	for i := range 300 {
		rule := []string{"many", "huge"}[i%2]
		callers.Go(func() {
			for range 10 {
				decision, err := c.Limiter(rule).Allow(t.Context(), "")
				assert.NoError(t, err)
				assert.Equal(t, rule, decision.Rule)
				if decision.Allowed && rule == "many" {
					admitted.Add(1)
				}
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 1000, admitted.Load())
}

func TestRateVerbs(t *testing.T) {
	c, ctx := start(t), t.Context()
	api := c.Limiter("api")
	reservation, err := api.Reserve(ctx, "", 8)
	require.NoError(t, err)
	require.NoError(t, reservation.Settle(3))
	require.ErrorIs(t, reservation.Settle(3), agent.ErrSettled)
	require.NoError(t, api.Charge(ctx, "", 4))
	require.NoError(t, api.Refund(ctx, "", 1))
	assert.EqualValues(t, 4, remaining(t, api))

	decision, err := c.AllowAll(ctx, agent.Check{Rule: "many", Cost: 1}, agent.Check{Rule: "api", Cost: 5})
	require.NoError(t, err)
	assert.Equal(t, "api", decision.Rule)
	assert.False(t, decision.Allowed)
	assert.Positive(t, decision.RetryAfter)
	assert.EqualValues(t, 1000, remaining(t, c.Limiter("many")))

	require.NoError(t, api.Pause(ctx, "", time.Hour))
	decision, err = api.Allow(ctx, "")
	require.NoError(t, err)
	assert.False(t, decision.Allowed)
}

func TestAShadowedDecisionSaysSo(t *testing.T) {
	decision, err := start(t).Limiter("trial").Allow(t.Context(), "")
	require.NoError(t, err)
	assert.True(t, decision.Allowed)
	assert.True(t, decision.Shadowed)
}

func TestLimitsArriveUnchanged(t *testing.T) {
	local := agenttest.Local(t, testRules)
	c := connect(t, startDaemon(t, daemon.Config{Agent: local}).GRPC)
	for rule := range local.Rules().All() {
		limit, err := c.Limiter(rule.Name).Limit("")
		require.NoError(t, err)
		assert.Equal(t, rule.Limit, limit)
	}
}

func TestMistakesAreTheLibrarysErrors(t *testing.T) {
	c := connect(t, startDaemon(t, daemon.Config{}).GRPC, client.WithOutage(client.Allow))
	for _, mistake := range []struct {
		rule, key string
		cost      int64
		want      error
	}{
		{"typo", "", 1, agent.ErrUnknownRule},
		{"api", "", 11, agent.ErrNeverFits},
		{"api", "", -1, agent.ErrInvalid},
		{"api", strings.Repeat("k", 5<<20), 1, agent.ErrInvalid},
		{"api", "\xff", 1, agent.ErrInvalid},
	} {
		_, err := c.Limiter(mistake.rule).AllowN(t.Context(), mistake.key, mistake.cost)
		require.ErrorIs(t, err, mistake.want)
		require.ErrorIs(t, c.Limiter(mistake.rule).WaitN(t.Context(), mistake.key, mistake.cost), mistake.want)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := c.Limiter("api").Allow(cancelled, "")
	require.ErrorIs(t, err, context.Canceled)
	assert.EqualValues(t, 10, remaining(t, c.Limiter("api")))

	require.NoError(t, c.Close())
	_, err = c.Limiter("api").Allow(t.Context(), "")
	require.ErrorIs(t, err, agent.ErrClosed)
}

func TestWaitIsServedOrShed(t *testing.T) {
	c := start(t)
	for range 3 {
		require.NoError(t, c.Limiter("fast").Wait(t.Context(), ""))
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, c.Limiter("api").WaitN(ctx, "", 10))
	var shed *agent.ShedError
	require.ErrorAs(t, c.Limiter("api").Wait(ctx, ""), &shed)
	assert.Equal(t, "api", shed.Rule)
	assert.Greater(t, shed.RetryAfter, time.Hour)
}

func TestAWaiterDelaysNoOtherCall(t *testing.T) {
	c := start(t)
	pool := c.Limiter("pool")
	held, err := pool.Acquire(t.Context(), "")
	require.NoError(t, err)
	next := make(chan error)
	go func() {
		_, err := pool.Acquire(t.Context(), "")
		next <- err
	}()
	for range 100 {
		refused, err := pool.TryAcquire(t.Context(), "")
		require.NoError(t, err)
		require.False(t, refused.Allowed)
		refused.Release()
	}
	held.Release()
	require.NoError(t, <-next)
}

func TestClosingReleasesPermits(t *testing.T) {
	address := startDaemon(t, daemon.Config{}).GRPC
	for range 2 {
		c := connect(t, address)
		permit, err := c.Limiter("pool").TryAcquire(t.Context(), "")
		require.NoError(t, err)
		require.True(t, permit.Allowed)
		require.NoError(t, c.Close())
	}
}

func TestTheMiddlewareAcceptsTheClientOverAUnixSocket(t *testing.T) {
	address := "unix://" + filepath.Join(t.TempDir(), "s")
	listener, err := serve.Listen(address, 10)
	require.NoError(t, err)
	startDaemon(t, daemon.Config{GRPC: listener})
	c := connect(t, address)

	for rule, last := range map[string]int{"api": http.StatusTooManyRequests, "pool": http.StatusNotFound} {
		handler := (&middleware.HTTP{Limiter: c.Limiter(rule)}).Wrap(http.NotFoundHandler())
		for i := range 11 {
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
			assert.Equal(t, map[bool]int{false: http.StatusNotFound, true: last}[i == 10], response.Code)
		}
	}
}
