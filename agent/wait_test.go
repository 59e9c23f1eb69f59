package agent_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/protocol"
)

// waitAside returns once a WaitN has queued or ended.
func (n *node) waitAside(ctx context.Context, rule, key string, cost int64) <-chan error {
	result := make(chan error, 1)
	go func() { result <- n.Limiter(rule).WaitN(ctx, key, cost) }()
	synctest.Wait()
	return result
}

func TestWaitersAreServedInOrderAndOnTime(t *testing.T) {
	// An optimistic host learns the level only once an interval.
	for mode, slack := range map[string]time.Duration{"exact": 0, "optimistic": protocol.DefaultInterval} {
		t.Run(mode, func(t *testing.T) {
			bothWays(t, 1, "{name: r, limit: 10/s, mode: "+mode+"}", func(t *testing.T, f *fleet) {
				h, costs := f.hosts[0], []int64{5, 1, 10, 1, 2, 1}
				h.allowed("r", "k", 10)
				start := time.Now()
				var results []<-chan error
				for _, cost := range costs {
					results = append(results, h.waitAside(t.Context(), "r", "k", cost))
				}
				var spent int64
				for i, result := range results {
					require.NoError(t, <-result)
					spent += costs[i]
					due := start.Add(time.Duration(spent) * time.Second / 10)
					assert.WithinRange(t, time.Now(), due.Add(-roundTrip), due.Add(slack+10*roundTrip), "waiter %d", i)
				}
			})
		})
	}
}

func TestAWaiterThatCannotBeServedInTimeIsShedAtOnce(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 1/s}", func(t *testing.T, f *fleet) {
		h := f.hosts[0]
		h.allowed("r", "k", 1)
		for ahead := range 4 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(ahead)*time.Second+500*time.Millisecond)
			var shed *agent.ShedError
			require.LessOrEqual(t, timed(func() { require.ErrorAs(t, h.Limiter("r").Wait(ctx, "k"), &shed) }), 4*roundTrip)
			cancel()
			require.ErrorIs(t, shed, agent.ErrShed)
			require.Equal(t, "r", shed.Rule)
			require.InDelta(t, ahead+1, shed.RetryAfter.Seconds(), 0.1)
			h.waitAside(t.Context(), "r", "k", 1)
			time.Sleep(4 * roundTrip)
		}
	})
}

func TestACancelledWaiterCostsNothing(t *testing.T) {
	for _, patience := range []time.Duration{0, oneWay + 1, time.Second} {
		t.Run(patience.String(), func(t *testing.T) {
			eachKind(t, 2, 10, func(t *testing.T, f *fleet, _ func(int) string) {
				f.hosts[0].allowed("r", "k", 7)
				cost := int64(3) // It fits, and the caller leaves while the answer is on its way.
				if patience == time.Second {
					cost = 5
				}
				ctx, cancel := context.WithCancel(t.Context())
				result := f.hosts[0].waitAside(ctx, "r", "k", cost)
				time.Sleep(patience)
				cancel()
				require.ErrorIs(t, <-result, context.Canceled)
				time.Sleep(news)
				require.Equal(t, 3, f.hosts[1].drain("r", "k"))
			})
		})
	}
}

func TestALargeCostIsNotStarvedBySmallOnes(t *testing.T) {
	bothWays(t, 2, "{name: r, limit: 100/s}", func(t *testing.T, f *fleet) {
		ctx, cancel := context.WithCancel(t.Context())
		var small sync.WaitGroup
		for i := range 8 {
			small.Go(func() {
				for f.hosts[i%2].Limiter("r").Wait(ctx, "k") == nil {
					continue
				}
			})
		}
		small.Go(func() { f.hosts[1].offer("r", "k", 200, 6*time.Second) })
		time.Sleep(2 * time.Second)
		large := f.hosts[0].waitAside(ctx, "r", "k", 100)
		time.Sleep(4 * time.Second)
		assert.Len(t, large, 1)
		cancel()
		small.Wait()
		require.NoError(t, <-large)
	})
}

func TestTenThousandWaitersCostNoPolling(t *testing.T) {
	direct(t, 1, "{name: r, limit: 1/day}", func(t *testing.T, f *fleet) {
		h := f.hosts[0]
		h.allowed("r", "k", 1)
		var served atomic.Int64
		for range 10_000 {
			go func() {
				if h.Limiter("r").Wait(t.Context(), "k") == nil {
					served.Add(1)
				}
			}()
		}
		time.Sleep(10 * time.Second)
		require.Zero(t, served.Load())
		require.Less(t, h.asks.Load(), int64(200))
		require.Less(t, h.reports.Load(), int64(300))
		f.edit("{name: r, limit: 5000/s}")
		time.Sleep(1200 * time.Millisecond)
		require.EqualValues(t, 10_000, served.Load())
	})
}

func TestWorkersOnManyHostsUseTheLimitEvenly(t *testing.T) {
	bothWays(t, 4, "{name: r, limit: 200/s}", func(t *testing.T, f *fleet) {
		f.hosts[0].allowed("r", "k", 200)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(20*time.Second, cancel)
		served := f.together(func(_ int, n *node) (count int) {
			for n.Limiter("r").Wait(ctx, "k") == nil {
				count++
			}
			return count
		})
		var squares float64
		for _, count := range served {
			squares += float64(count * count)
		}
		total := float64(sum(served))
		require.InDelta(t, 3980, total, 21, "%v", served)
		require.GreaterOrEqual(t, total*total/4/squares, 0.99, "Jain's index of %v", served)
	})
}

func TestWaitersOutlastAFailover(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 1/2s, strict: true}", func(t *testing.T, f *fleet) {
		start := time.Now()
		f.hosts[0].allowed("r", "k", 1)
		result := f.hosts[0].waitAside(t.Context(), "r", "k", 1)
		time.Sleep(news)
		f.failOver()
		require.NoError(t, <-result)
		require.InDelta(t, 2.2, time.Since(start).Seconds(), 0.2)
	})
}
