package agent_test

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/rules"
)

func TestAZeroRateAdmitsItsBurstOnceAndCanBeRaised(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 0/s, burst: 1}", func(t *testing.T, f *fleet) {
		h := f.hosts[0]
		require.Equal(t, 1, h.spend("r", "k", 1000))
		require.Equal(t, time.Duration(math.MaxInt64), h.refused("r", "k", 1).RetryAfter)
		f.edit("{name: r, limit: 10/s, burst: 1}")
		time.Sleep(100 * time.Millisecond)
		h.allowed("r", "k", 1)
	})
}

func TestConcurrentCallersStayInsideTheEnvelopeAndFillIt(t *testing.T) {
	bothWays(t, 3, "{name: r, limit: 2000/s, burst: 500}", func(t *testing.T, f *fleet) {
		const span = 2 * time.Second
		var mu sync.Mutex
		var admissions []envelope.Admission
		var total int64
		var callers sync.WaitGroup
		start := time.Now()
		for i := range 24 {
			callers.Go(func() {
				for cost := int64(1 + i%2); time.Since(start) < span; time.Sleep(5 * time.Millisecond) {
					if call := time.Since(start); f.hosts[i%3].try("r", "k", cost).Allowed {
						mu.Lock()
						admissions, total = append(admissions, envelope.Admission{Call: call, Return: time.Since(start), Cost: cost}), total+cost
						mu.Unlock()
					}
				}
			})
		}
		callers.Wait()
		worst := envelope.Bucket(admissions, 2000, 500)
		require.False(t, worst.Over(), worst)
		require.GreaterOrEqual(t, float64(total), 0.98*(500+2000*span.Seconds()))
	})
}

func TestAHugeRateIsFullAfterHalfADayIdle(t *testing.T) {
	direct(t, 1, "{name: r, limit: 1000000000000/s}, {name: deep, limit: 1000000000000/s, burst: 1000000000000000}", func(t *testing.T, f *fleet) {
		f.ledger.SetInterval(time.Second)
		h := f.hosts[0]
		h.allowed("r", "k", rules.MaxPerSecond)
		h.allowed("deep", "k", rules.MaxTokens)
		time.Sleep(12 * time.Hour)
		require.Zero(t, h.allowed("r", "k", rules.MaxPerSecond).Remaining)
		require.Zero(t, h.allowed("deep", "k", rules.MaxTokens).Remaining)
		h.refused("deep", "k", rules.MaxTokens)
	})
}

func TestTheSlowestRateSaturatesItsWait(t *testing.T) {
	direct(t, 1, "{name: r, limit: 1/1000year}", func(t *testing.T, f *fleet) {
		f.hosts[0].allowed("r", "k", 1)
		for range 2 { // from the leader, then from memory
			require.Greater(t, f.hosts[0].refused("r", "k", 1).RetryAfter, 290*365*24*time.Hour)
		}
	})
}

func TestACostAboveTheBurstCanNeverFit(t *testing.T) {
	for _, limit := range []string{"limit: 3/2s", "limit: 3/2s, mode: optimistic", "limit: 3/2s, strict: true", "quota: 3/day"} {
		direct(t, 1, "{name: r, "+limit+"}", func(t *testing.T, f *fleet) {
			h, ctx := f.hosts[0], t.Context()
			_, err := h.Limiter("r").AllowN(ctx, "k", 4)
			require.ErrorIs(t, err, agent.ErrNeverFits, limit)
			require.ErrorIs(t, h.Limiter("r").WaitN(ctx, "k", 4), agent.ErrNeverFits, limit)
			_, err = h.Limiter("r").Reserve(ctx, "k", 4)
			require.ErrorIs(t, err, agent.ErrNeverFits, limit)
			_, err = h.AllowAll(ctx, agent.Check{Rule: "r", Key: "k", Cost: 4})
			require.ErrorIs(t, err, agent.ErrNeverFits, limit)
			h.allowed("r", "k", 3)
		})
	}
}

func TestRetryAfterIsWhenTheCostFits(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 10/min}", func(t *testing.T, f *fleet) {
		h := f.hosts[0]
		h.allowed("r", "k", 10)
		wait := h.refused("r", "k", 2).RetryAfter
		require.InDelta(t, 12, wait.Seconds(), 0.01)
		time.Sleep(wait - 50*time.Millisecond)
		h.refused("r", "k", 2)
		time.Sleep(50 * time.Millisecond)
		h.allowed("r", "k", 2)
	})
}

func TestNobodyUnderTheLimitIsRefused(t *testing.T) {
	bothWays(t, 4, "{name: r, limit: 1000/s}", func(t *testing.T, f *fleet) {
		rates := []int{100, 1, 2, 1}
		require.Equal(t, []int{1000, 10, 20, 10}, f.together(func(i int, n *node) int { return n.offer("r", "k", rates[i], 10*time.Second) }))
	})
}

func TestAScarceLimitIsSplitMaxMinFairly(t *testing.T) {
	for _, c := range []struct{ wants, gets []int }{
		{[]int{1000, 50, 10}, []int{60, 50, 10}},
		{[]int{20, 20, 500}, []int{20, 20, 80}},
		{[]int{100, 500, 200}, []int{40, 40, 40}},
	} {
		t.Run(fmt.Sprint(c.wants), func(t *testing.T) {
			bothWays(t, 3, "{name: r, limit: 120/s}", func(t *testing.T, f *fleet) {
				got := f.together(func(i int, n *node) int {
					n.offer("r", "k", c.wants[i], 3*time.Second)
					return n.offer("r", "k", c.wants[i], 10*time.Second)
				})
				for i := range got {
					assert.InEpsilon(t, 10*c.gets[i], got[i], 0.1, "%v", got)
				}
			})
		})
	}
}

func TestOneLargeCostRecallsIdleShares(t *testing.T) {
	bothWays(t, 3, "{name: r, limit: 1000/day}", func(t *testing.T, f *fleet) {
		require.Equal(t, 200, f.hosts[0].spend("r", "k", 100)+f.hosts[1].spend("r", "k", 100))
		f.hosts[2].allowed("r", "k", 800)
		require.Zero(t, f.hosts[0].drain("r", "k"))
	})
}

func TestOptimisticNeverWaitsAndRepaysItsOvershoot(t *testing.T) {
	bothWays(t, 3, "{name: r, limit: 10/s, mode: optimistic}", func(t *testing.T, f *fleet) {
		require.Zero(t, timed(func() {
			for _, h := range f.hosts {
				h.allowed("r", "k", 10)
			}
		}))
		time.Sleep(news)
		require.InDelta(t, 10-30+10*news.Seconds(), f.explain("r", "k").Level, 1)
		offer := func(span time.Duration) int {
			return sum(f.together(func(_ int, n *node) int { return n.offer("r", "k", 20, span) }))
		}
		offer(news) // Each host admits until the leader's next word.
		require.Zero(t, offer(time.Second))
		time.Sleep(3 * time.Second)
		f.hosts[0].allowed("r", "k", 10)
	})
}

func TestABusyKeyIsLocalAndAllocatesNothing(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 1000000/s}, {name: o, limit: 1000000/s, mode: optimistic}", func(t *testing.T, f *fleet) {
		h, ctx := f.hosts[0], t.Context()
		for _, rule := range []string{"r", "o"} {
			h.offer(rule, "k", 10_000, 400*time.Millisecond)
			limiter, admitted := h.Limiter(rule), 0
			require.Zero(t, timed(func() {
				require.Zero(t, testing.AllocsPerRun(199, func() {
					if d, _ := limiter.Allow(ctx, "k"); d.Allowed && limiter.Wait(ctx, "k") == nil {
						admitted++
					}
				}))
			}))
			require.Equal(t, 200, admitted)
		}
	})
}

func TestAnyKeyUpTo1KiBHasItsOwnBucket(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 1/day}", func(t *testing.T, f *fleet) {
		h, long := f.hosts[0], strings.Repeat("x", 1023)
		for _, key := range []string{"", " ", "a", "A", "\x00", "\xff", "é", long + "a", long + "b"} {
			h.allowed("r", key, 1)
			h.refused("r", key, 1)
		}
	})
}

func TestMistakesAreErrorsAndCostNothing(t *testing.T) {
	direct(t, 1, "{name: r, limit: 5/day}, {name: c, concurrency: 1}", func(t *testing.T, f *fleet) {
		h, ctx := f.hosts[0], t.Context()
		verbs := map[string]func(rule, key string, n int64) error{
			"AllowN":  func(r, k string, n int64) error { _, err := h.Limiter(r).AllowN(ctx, k, n); return err },
			"Reserve": func(r, k string, n int64) error { _, err := h.Limiter(r).Reserve(ctx, k, n); return err },
			"AllowAll": func(r, k string, n int64) error {
				_, err := h.AllowAll(ctx, agent.Check{Rule: "r", Key: "k", Cost: 1}, agent.Check{Rule: r, Key: k, Cost: n})
				return err
			},
			"WaitN":  func(r, k string, n int64) error { return h.Limiter(r).WaitN(ctx, k, n) },
			"Refund": func(r, k string, n int64) error { return h.Limiter(r).Refund(ctx, k, n) },
			"Charge": func(r, k string, n int64) error { return h.Limiter(r).Charge(ctx, k, n) },
		}
		long := strings.Repeat("x", 1025)
		for name, verb := range verbs {
			assert.ErrorIs(t, verb("missing", "k", 1), agent.ErrUnknownRule, name)
			assert.ErrorIs(t, verb("r", long, 1), agent.ErrInvalid, name)
			assert.ErrorIs(t, verb("r", "k", -1), agent.ErrInvalid, name)
			assert.ErrorIs(t, verb("r", "k", math.MinInt64), agent.ErrInvalid, name)
			assert.ErrorIs(t, verb("c", "k", 1), agent.ErrInvalid, name)
			assert.Error(t, verb("r", "k", math.MaxInt64), name)
		}
		_, err := h.Limiter("r").TryAcquire(ctx, "k")
		assert.ErrorIs(t, err, agent.ErrInvalid)
		_, err = h.Limiter("r").Acquire(ctx, "k")
		assert.ErrorIs(t, err, agent.ErrInvalid)
		assert.ErrorIs(t, h.Limiter("r").Pause(ctx, long, time.Second), agent.ErrInvalid)
		assert.ErrorIs(t, h.Limiter("r").Pause(ctx, "k", 8*24*time.Hour), agent.ErrInvalid)
		require.Equal(t, 5, h.drain("r", "k"))
	})
}
