package agent_test

import (
	"context"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

func TestCloseReturnsSharesAndPermitsAtOnce(t *testing.T) {
	bothWays(t, 2, "{name: r, quota: 1000/day}, {name: c, concurrency: 3}", func(t *testing.T, f *fleet) {
		require.Equal(t, 300, f.hosts[0].spend("r", "k", 300))
		permits := f.hosts[0].hoard()
		time.Sleep(news)
		require.Less(t, timed(func() { require.NoError(t, f.hosts[0].Close()) }), 10*roundTrip)
		f.hosts[1].allowed("r", "k", 700)
		f.hosts[1].refused("r", "k", 1)
		require.Len(t, f.hosts[1].hoard(), 3)
		permits[0].Release()
	})
}

func TestCloseFailsWaitersAndLaterCalls(t *testing.T) {
	direct(t, 1, "{name: r, limit: 1/day}, {name: o, limit: 100/s, mode: optimistic}, {name: u, limit: unlimited}", func(t *testing.T, f *fleet) {
		h, ctx := f.hosts[0], t.Context()
		h.allowed("r", "k", 1)
		h.spend("o", "k", 50)
		unready := f.dial(func() *server { return nil })
		waiters := []<-chan error{h.waitAside(ctx, "r", "k", 1), h.waitAside(ctx, "r", "k", 1), unready.waitAside(ctx, "r", "k", 1)}
		time.Sleep(news)
		require.NoError(t, h.Close())
		require.NoError(t, unready.Close())
		for _, result := range waiters {
			require.ErrorIs(t, <-result, agent.ErrClosed)
		}
		for _, rule := range []string{"r", "o", "u"} {
			_, err := h.Limiter(rule).Allow(ctx, "k")
			assert.ErrorIs(t, err, agent.ErrClosed, rule)
			_, err = h.AllowAll(ctx, agent.Check{Rule: rule, Key: "k", Cost: 1})
			assert.ErrorIs(t, err, agent.ErrClosed, rule)
			assert.ErrorIs(t, h.Limiter(rule).Wait(ctx, "k"), agent.ErrClosed, rule)
			assert.ErrorIs(t, h.Limiter(rule).Charge(ctx, "k", 1), agent.ErrClosed, rule)
			assert.ErrorIs(t, h.Limiter(rule).Refund(ctx, "k", 1), agent.ErrClosed, rule)
			assert.ErrorIs(t, h.Limiter(rule).Pause(ctx, "k", time.Second), agent.ErrClosed, rule)
		}
	})
}

func TestCallsThatRaceCloseAreCountedOrFail(t *testing.T) {
	for _, after := range []time.Duration{0, time.Millisecond, 7 * time.Millisecond, 150 * time.Millisecond} {
		bothWays(t, 2, "{name: r, limit: 5000/year}", func(t *testing.T, f *fleet) {
			var admitted atomic.Int64
			var callers sync.WaitGroup
			for range 8 {
				callers.Go(func() {
					for limiter := f.hosts[0].Limiter("r"); ; time.Sleep(time.Millisecond) {
						decision, err := limiter.Allow(t.Context(), "k")
						if err != nil {
							assert.ErrorIs(t, err, agent.ErrClosed)
							return
						}
						if assert.True(t, decision.Allowed, "%+v", decision) {
							admitted.Add(1)
						}
					}
				})
			}
			time.Sleep(after)
			require.NoError(t, f.hosts[0].Close())
			callers.Wait()
			time.Sleep(news)
			spent := 5000 - f.explain("r", "k").Level
			require.GreaterOrEqual(t, spent, admitted.Load())
			require.LessOrEqual(t, spent, admitted.Load()+8, "only asks under way may be lost")
		})
	}
}

func TestCloseDoesNotHangOnASilentLeader(t *testing.T) {
	direct(t, 1, "{name: r, limit: 1000/s}", func(t *testing.T, f *fleet) {
		f.hosts[0].spend("r", "k", 100)
		f.hosts[0].cut.Store(true)
		require.LessOrEqual(t, timed(func() { require.NoError(t, f.hosts[0].Close()) }), 2*time.Second)
	})
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	connected, err := agent.Connect(t.Context(), agenttest.Listen(t).Addr().String())
	require.NoError(t, err)
	require.NoError(t, connected.Close())
	synctest.Test(t, func(t *testing.T) {
		alone := agenttest.Local(t, "rules: [{name: r, limit: 1/hour}]")
		require.Equal(t, time.Hour, timed(func() {
			require.NoError(t, alone.Limiter("r").Wait(t.Context(), "k"))
			require.NoError(t, alone.Limiter("r").Wait(t.Context(), "k"))
		}).Round(time.Second))
	})
}

func TestBadSettingsFailAtTheStart(t *testing.T) {
	_, err := agent.Local("rules: [{name: r, limit: fast}]")
	require.ErrorContains(t, err, "fast")
	_, err = agent.Local("rules: []", agent.WithMaxKeys(-1))
	require.ErrorIs(t, err, agent.ErrInvalid)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = agent.Connect(ctx, agenttest.Listen(t).Addr().String())
	require.ErrorIs(t, err, context.Canceled)
}

func TestTheLibraryLinksNeitherEtcdNorEnvoy(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "google.golang.org/grpc\n")
	require.NotRegexp(t, "go.etcd.io|envoyproxy|k8s.io|prometheus", string(packages))
}
