package agent_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

func TestARefundComesBackOnceAndOnlyUpToTheBurst(t *testing.T) {
	eachKind(t, 2, 10, func(t *testing.T, f *fleet, _ func(int) string) {
		limiter := f.hosts[0].Limiter("r")
		require.Equal(t, 10, f.hosts[0].drain("r", "k"))
		require.NoError(t, limiter.Refund(t.Context(), "k", 1))
		f.hosts[0].allowed("r", "k", 1)
		require.Zero(t, f.hosts[1].drain("r", "k"))
		require.NoError(t, limiter.Refund(t.Context(), "k", 1000))
		time.Sleep(time.Second)
		require.Equal(t, 10, f.hosts[1].drain("r", "k")+f.hosts[0].drain("r", "k"))
	})
}

func TestConcurrentEstimatesTotalAtMostTheLimit(t *testing.T) {
	bothWays(t, 5, "{name: r, limit: 100/min}", func(t *testing.T, f *fleet) {
		estimates := []int64{58, 80, 175, 175, 175}
		admitted := f.together(func(i int, n *node) int {
			reservation, err := n.Limiter("r").Reserve(t.Context(), "k", estimates[i])
			if err != nil {
				assert.ErrorIs(t, err, agent.ErrNeverFits)
			} else if reservation.Allowed {
				return int(estimates[i])
			}
			return 0
		})
		require.Contains(t, []int{58, 80}, sum(admitted))
	})
}

func TestAReservationCostsWhatItIsFirstSettledAt(t *testing.T) {
	eachKind(t, 2, 100, func(t *testing.T, f *fleet, _ func(int) string) {
		for key, actual := range map[string]int64{"none": 0, "less": 10, "same": 40, "more": 70} {
			reservation, err := f.hosts[0].Limiter("r").Reserve(t.Context(), key, 40)
			require.NoError(t, err)
			require.ErrorIs(t, reservation.Settle(-1), agent.ErrInvalid)
			var settled atomic.Int64
			var racers sync.WaitGroup
			for range 4 {
				racers.Go(func() {
					if err := reservation.Settle(actual); err == nil {
						settled.Add(1)
					} else {
						assert.ErrorIs(t, err, agent.ErrSettled)
					}
				})
			}
			racers.Wait()
			require.EqualValues(t, 1, settled.Load())
			time.Sleep(news)
			require.EqualValues(t, 100-actual, f.hosts[1].drain("r", key), key)

			refused, err := f.hosts[1].Limiter("r").Reserve(t.Context(), key, 40)
			require.NoError(t, err)
			require.False(t, refused.Allowed)
			require.NoError(t, refused.Settle(0))
			require.Zero(t, f.hosts[1].drain("r", key))
		}
	})
}

func TestALateChargeIsTheWholeFleetsDebt(t *testing.T) {
	for _, mode := range []string{"exact", "optimistic"} {
		t.Run(mode, func(t *testing.T) {
			bothWays(t, 2, "{name: r, limit: 100/s, mode: "+mode+"}", func(t *testing.T, f *fleet) {
				busy := f.hosts[1]
				require.Equal(t, 100, busy.offer("r", "k", 50, 2*time.Second))
				require.NoError(t, f.hosts[0].Limiter("r").Charge(t.Context(), "k", 1100))
				busy.offer("r", "k", 50, 2*news) // Each daemon on the way may add an interval.
				require.Zero(t, busy.offer("r", "k", 50, 9*time.Second))
				time.Sleep(2 * time.Second)
				require.Equal(t, 50, busy.offer("r", "k", 50, time.Second))
			})
		})
	}
}

func TestAPeekSpendsNothing(t *testing.T) {
	eachKind(t, 2, 3, func(t *testing.T, f *fleet, _ func(int) string) {
		for left := int64(3); left >= 0; left-- {
			for range 20 {
				decision, err := f.hosts[0].Limiter("r").Peek(t.Context(), "k")
				require.NoError(t, err)
				require.Equal(t, left, decision.Remaining)
				require.Equal(t, left > 0, decision.Allowed)
			}
			require.Equal(t, left > 0, f.hosts[1].try("r", "k", 1).Allowed)
			time.Sleep(news)
		}
	})
}

func TestAPauseHoldsOnEveryHostAndOutlivesTheLeader(t *testing.T) {
	for _, limit := range []string{"limit: 1000/s", "limit: 1000/s, mode: optimistic", "limit: 1000/s, strict: true", "quota: 100000/day"} {
		t.Run(limit, func(t *testing.T) {
			bothWays(t, 3, "{name: r, "+limit+"}", func(t *testing.T, f *fleet) {
				offer := func(span time.Duration) []int {
					return f.together(func(_ int, n *node) int { return n.offer("r", "k", 50, span) })
				}
				offer(time.Second)
				limiter, end := f.hosts[0].Limiter("r"), time.Now().Add(10*time.Second)
				require.NoError(t, limiter.Pause(t.Context(), "k", 10*time.Second))
				f.hosts[0].refused("r", "k", 1)
				require.NoError(t, limiter.Pause(t.Context(), "k", time.Second))
				offer(news)
				require.Equal(t, []int{0, 0, 0}, offer(3*time.Second))
				require.InDelta(t, time.Until(end).Seconds(), f.hosts[1].refused("r", "k", 1).RetryAfter.Seconds(), 0.3)
				f.hosts[1].allowed("r", "other", 1)
				f.failOver()
				require.Equal(t, []int{0, 0, 0}, offer(time.Until(end)-news))
				time.Sleep(2 * news)
				require.Equal(t, []int{50, 50, 50}, offer(time.Second))
			})
		})
	}
}

func TestAShadowRuleCountsButAdmits(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 3/day, shadow: true}, {name: c, concurrency: 1, shadow: true}", func(t *testing.T, f *fleet) {
		h := f.hosts[0]
		for i := range 5 {
			require.Equal(t, i >= 3, h.allowed("r", "k", 1).Shadowed)
			permit, err := h.Limiter("c").Acquire(t.Context(), "k")
			require.NoError(t, err)
			require.Equal(t, i >= 1, permit.Shadowed)
		}
		require.NoError(t, h.Limiter("r").Wait(t.Context(), "k"))
		time.Sleep(news)
		stats := h.stats("r")
		require.Equal(t, []int64{3, 3, 0}, []int64{stats.Admitted, stats.Shadowed, stats.Refused})
		require.True(t, h.allowed("r", "k", 4).Shadowed, "a shadow rule fails no call, even one that could never fit")
	})
}

// Outside a bubble, messages take time, so that no charge's moment is known exactly.
func TestARefundStraightAfterSpendingLosesNothing(t *testing.T) {
	limiter, ctx := agenttest.Local(t, "rules: [{name: r, limit: 100/day}]").Limiter("r"), t.Context()
	for i := range 100 {
		settled, charged := "s"+strconv.Itoa(i), "c"+strconv.Itoa(i)
		reservation, err := limiter.Reserve(ctx, settled, 10)
		require.NoError(t, err)
		require.NoError(t, reservation.Settle(7))
		require.NoError(t, limiter.Charge(ctx, charged, 10))
		require.NoError(t, limiter.Refund(ctx, charged, 3))
		for _, key := range []string{settled, charged} {
			level, err := limiter.Peek(ctx, key)
			require.NoError(t, err)
			require.EqualValues(t, 93, level.Remaining, key)
		}
	}
}
