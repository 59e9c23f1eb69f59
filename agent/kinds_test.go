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
	"github.com/ration-limiter/ration/internal/sim/envelope"
)

func TestNoStrictWindowHoldsMoreThanItsCount(t *testing.T) {
	for _, c := range []struct {
		limit       string
		count       int64
		period, gap time.Duration
	}{
		{"17/30s", 17, 30 * time.Second, 500 * time.Millisecond},
		{"300/2s", 300, 2 * time.Second, 2 * time.Millisecond},
	} {
		t.Run(c.limit, func(t *testing.T) {
			bothWays(t, 3, "{name: r, strict: true, limit: "+c.limit+"}", func(t *testing.T, f *fleet) {
				var admissions []envelope.Admission
				for i, start := 0, time.Now(); time.Since(start) < 4*c.period; i++ {
					if call := time.Since(start); f.hosts[i%3].try("r", "k", 1).Allowed {
						admissions = append(admissions, envelope.Admission{Call: call, Return: time.Since(start), Cost: 1})
					}
					time.Sleep(c.gap)
				}
				worst := envelope.Window(admissions, c.period, c.count)
				require.False(t, worst.Over(), worst)
				require.GreaterOrEqual(t, float64(len(admissions)), 0.99*4*float64(c.count))
			})
		})
	}
}

func TestAQuotaTurnsWithItsCalendar(t *testing.T) {
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		quota, turn string
		lasts       time.Duration
	}{
		"a short day":      {"50/day, timezone: Europe/Berlin", "2027-03-28T00:00:00+01:00", 23 * time.Hour},
		"a long day":       {"50/day, timezone: Europe/Berlin", "2027-10-31T00:00:00+02:00", 25 * time.Hour},
		"no midnight":      {"50/day, timezone: America/Sao_Paulo", "2018-11-04T01:00:00-02:00", 23 * time.Hour},
		"a repeated hour":  {"50/hour, timezone: Europe/Berlin", "2027-10-31T02:00:00+01:00", time.Hour},
		"a half-hour zone": {"50/hour, timezone: Asia/Kolkata", "2027-01-01T10:00:00+05:30", time.Hour},
		"a week":           {"50/week", "2027-01-04T00:00:00Z", 7 * day},
		"a leap February":  {"50/month", "2028-02-01T00:00:00Z", 29 * day},
		"a new year":       {"50/month, timezone: Asia/Tokyo", "2028-01-01T00:00:00+09:00", 31 * day},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				turn, err := time.Parse(time.RFC3339, c.turn)
				require.NoError(t, err)
				time.Sleep(time.Until(turn) - 3*time.Second)
				f := newFleet(t, false, 2, "{name: r, quota: "+c.quota+"}")
				require.Equal(t, 50, f.hosts[0].drain("r", "k"))
				require.InDelta(t, time.Until(turn).Seconds(), f.hosts[1].refused("r", "k", 1).RetryAfter.Seconds(), 0.1)
				time.Sleep(time.Until(turn) - 100*time.Millisecond)
				require.Equal(t, 20, f.hosts[0].spend("r", "stocked", 20))
				f.hosts[1].refused("r", "k", 1)

				time.Sleep(time.Until(turn) + news)
				for _, key := range []string{"stocked", "k"} {
					require.Equal(t, 50, f.hosts[1].drain("r", key)+f.hosts[0].drain("r", key), key)
				}
				require.InDelta(t, time.Until(turn.Add(c.lasts)).Seconds(), f.hosts[1].refused("r", "k", 1).RetryAfter.Seconds(), 0.1)
			})
		})
	}
}

func TestTheLastTokenIsSpendableOnAnyHost(t *testing.T) {
	eachKind(t, 4, 301, func(t *testing.T, f *fleet, _ func(int) string) {
		for _, h := range f.hosts[:3] {
			require.Equal(t, 100, h.spend("r", "k", 100))
		}
		f.hosts[3].allowed("r", "k", 1)
		require.Zero(t, sum(f.together(func(_ int, n *node) int { return n.drain("r", "k") })))
	})
}

// hoard takes every permit of the rule c that is free.
func (n *node) hoard() (permits []*agent.Permit) {
	for len(permits) < 1000 {
		permit, err := n.Limiter("c").TryAcquire(n.t.Context(), "k")
		require.NoError(n.t, err)
		if !permit.Allowed {
			permit.Release()
			break
		}
		permits = append(permits, permit)
	}
	return permits
}

func TestNoMoreThanTheLimitIsInFlight(t *testing.T) {
	bothWays(t, 3, "{name: c, concurrency: 5}", func(t *testing.T, f *fleet) {
		ctx, cancel := context.WithCancel(t.Context())
		var inFlight, served atomic.Int64
		var workers sync.WaitGroup
		for i := range 12 {
			workers.Go(func() {
				for turns := 0; ; turns++ {
					permit, err := f.hosts[i%3].Limiter("c").Acquire(ctx, "k")
					if err != nil {
						assert.ErrorIs(t, err, context.Canceled)
						assert.Greater(t, turns, 10, "worker %d starved", i)
						return
					}
					assert.LessOrEqual(t, inFlight.Add(1), int64(5))
					time.Sleep(50 * time.Millisecond)
					inFlight.Add(-1)
					served.Add(1)
					permit.Release()
				}
			})
		}
		time.Sleep(2 * time.Second)
		f.failOver()
		time.Sleep(3*time.Second - news)
		cancel()
		workers.Wait()
		require.Greater(t, served.Load(), int64(450))
		time.Sleep(3 * time.Second)
		require.Len(t, f.hosts[0].hoard(), 5, "permits leaked")
	})
}

func TestReleasingTwiceFreesOnePermit(t *testing.T) {
	bothWays(t, 2, "{name: c, concurrency: 3}", func(t *testing.T, f *fleet) {
		permits := f.hosts[0].hoard()
		require.Len(t, permits, 3)
		time.Sleep(3 * protocol.Lease)
		require.Empty(t, f.hosts[1].hoard(), "a living holder keeps its permits")
		permits[0].Release()
		permits[0].Release()
		(*agent.Permit)(nil).Release()
		time.Sleep(news)
		require.Len(t, f.hosts[1].hoard(), 1)
		require.Empty(t, f.hosts[0].hoard())
	})
}

func TestADeadHoldersPermitsComeBackAfterItsLease(t *testing.T) {
	bothWays(t, 2, "{name: c, concurrency: 3}", func(t *testing.T, f *fleet) {
		require.Len(t, f.hosts[0].hoard(), 3)
		f.hosts[0].cut.Store(true)
		time.Sleep(protocol.Lease - 1500*time.Millisecond)
		require.Empty(t, f.hosts[1].hoard())
		time.Sleep(3 * time.Second)
		require.Len(t, f.hosts[1].hoard(), 3)
	})
}

func TestAHostThatHoldsPermitsAcquiresLocally(t *testing.T) {
	bothWays(t, 1, "{name: c, concurrency: 50}", func(t *testing.T, f *fleet) {
		for i := range 200 {
			took := timed(func() {
				permit, err := f.hosts[0].Limiter("c").Acquire(t.Context(), "k")
				require.NoError(t, err)
				permit.Release()
			})
			require.True(t, i < 20 || took == 0, "call %d took %v", i, took)
			time.Sleep(10 * time.Millisecond)
		}
	})
}
