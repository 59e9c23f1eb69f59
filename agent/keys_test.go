package agent_test

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
)

// flood makes one call on each of many invented keys of 1 KiB.
func (n *node) flood(rule string, keys int) int {
	const callers = 100
	var admitted atomic.Int64
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for i := caller; i < keys; i += callers {
				if n.try(rule, fmt.Sprintf("%1024d", i), 1).Allowed {
					admitted.Add(1)
				}
			}
		})
	}
	running.Wait()
	return int(admitted.Load())
}

func (f *fleet) liveKeys(rule string) int64 {
	for _, status := range f.ledger.Rules() {
		if status.Rule == rule {
			return status.Keys
		}
	}
	return -1
}

func TestAFloodOfKeysDisturbsNobody(t *testing.T) {
	for _, mode := range []string{"exact", "optimistic"} {
		t.Run(mode, func(t *testing.T) {
			rules := "{name: other, limit: 5/day}, {name: r, limit: 5/day, max_keys: 50, overrides: [{key: vip, limit: 20/day}], mode: " + mode + "}"
			bothWays(t, 1, rules, func(t *testing.T, f *fleet) {
				h := f.hosts[0]
				h.allowed("r", "empty", 5)
				h.allowed("r", "partial", 2)
				time.Sleep(news)
				h.flood("r", 2000)
				require.LessOrEqual(t, h.stats("r").Keys, int64(50))
				require.Positive(t, h.stats("r").BeyondCap)
				time.Sleep(news)
				require.LessOrEqual(t, f.liveKeys("r"), int64(50))

				require.Zero(t, h.drain("r", "empty"))
				require.Equal(t, 3, h.drain("r", "partial"))
				require.Equal(t, 20, h.drain("r", "vip"))
				require.Equal(t, 5, h.drain("other", "k"))
				require.LessOrEqual(t, h.drain("r", "late"), 5)
				require.Zero(t, h.stats("other").BeyondCap)
			})
		})
	}
}

func TestKeysBeyondAnAgentsOwnCapAreStillLimited(t *testing.T) {
	direct(t, 0, "{name: r, limit: 5/day}", func(t *testing.T, f *fleet) {
		h := f.join(agent.WithMaxKeys(10))
		time.Sleep(news)
		require.Equal(t, 500, h.flood("r", 500))
		require.LessOrEqual(t, h.stats("r").Keys, int64(10))
		require.Equal(t, 5, h.spend("r", "connected", 50))
		f.stop()
		require.LessOrEqual(t, h.spend("r", "alone", 50), 5)
	})
}

func heapBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestIdleKeysAreDroppedOnBothSides(t *testing.T) {
	for _, limit := range []string{"limit: 10/s", "limit: 10/s, mode: optimistic", "limit: 10/s, strict: true"} {
		t.Run(limit, func(t *testing.T) {
			bothWays(t, 1, "{name: r, "+limit+"}", func(t *testing.T, f *fleet) {
				const keys = 4000
				h, before := f.hosts[0], heapBytes()
				require.Equal(t, keys, h.flood("r", keys))
				h.offer("r", "busy", 100, time.Second)
				time.Sleep(20 * time.Second)
				require.Zero(t, h.stats("r").Keys)
				require.Zero(t, f.liveKeys("r"))
				require.Zero(t, h.Stats().KeyBytes)
				require.Less(t, heapBytes()-before, int64(keys*1024/4))

				reports := h.reports.Load()
				time.Sleep(10 * time.Second)
				require.LessOrEqual(t, h.reports.Load()-reports, int64(11), "an idle agent sends one message a second")
			})
		})
	}
}

func TestDroppingAnEntryRefillsNothing(t *testing.T) {
	for _, mode := range []string{"exact", "optimistic"} {
		bothWays(t, 1, "{name: r, limit: 10/day, mode: "+mode+"}", func(t *testing.T, f *fleet) {
			f.hosts[0].allowed("r", "k", 7)
			time.Sleep(11 * time.Minute)
			require.Equal(t, 3, f.hosts[0].drain("r", "k"), mode)
		})
	}
}

func TestAcquirePastTheCapIsShed(t *testing.T) {
	direct(t, 1, "{name: r, concurrency: 5, max_keys: 1}", func(t *testing.T, f *fleet) {
		pool := f.hosts[0].Limiter("r")
		permit, err := pool.Acquire(t.Context(), "first")
		require.NoError(t, err)
		defer permit.Release()
		_, err = pool.Acquire(t.Context(), "second")
		require.ErrorIs(t, err, agent.ErrShed)
	})
}

func TestKeysKeepWithinTheBudget(t *testing.T) {
	const budget, keys = 2 << 20, 10_000
	for _, rule := range []string{"limit: 5/day", "limit: 5/day, mode: optimistic"} {
		for _, down := range []bool{false, true} {
			t.Run(fmt.Sprint(rule, ", leader down: ", down), func(t *testing.T) {
				direct(t, 0, "{name: other, limit: 5/day}, {name: r, "+rule+"}", func(t *testing.T, f *fleet) {
					h := f.join(agent.WithKeyMemory(budget))
					time.Sleep(news)
					h.allowed("r", "known", 2)
					time.Sleep(news)
					if down {
						f.stop()
					}
					before := heapBytes()
					h.flood("r", keys)
					require.Positive(t, h.stats("r").BeyondCap)
					stats := h.Stats()
					require.EqualValues(t, budget, stats.KeyBudget)
					require.Greater(t, stats.KeyBytes, int64(budget/2))
					require.LessOrEqual(t, stats.KeyBytes, int64(budget))
					if down {
						require.Less(t, heapBytes()-before, int64(budget*3/2))
					}

					require.Equal(t, 3, h.drain("r", "known"))
					require.LessOrEqual(t, h.drain("r", "late"), 5)
					require.Equal(t, 5, h.drain("other", "k"))
					require.Zero(t, h.stats("other").BeyondCap)
				})
			})
		}
	}
}

func TestALocalAgentsBudgetCoversItsLedger(t *testing.T) {
	const budget = 1 << 20
	a, err := agent.Local("rules: [{name: r, limit: 5/day}]", agent.WithKeyMemory(budget))
	require.NoError(t, err)
	defer a.Close()
	before := heapBytes()
	for i := range 5000 {
		_, err := a.Limiter("r").Allow(t.Context(), fmt.Sprintf("%1024d", i))
		require.NoError(t, err)
	}
	require.Less(t, heapBytes()-before, int64(budget*3/2))
	require.EqualValues(t, budget, a.Stats().KeyBudget)
}
