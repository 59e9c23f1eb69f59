package agent_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/protocol"
)

const askTimeout = 250 * time.Millisecond

func TestOnlyOneCallWaitsForALostLeader(t *testing.T) {
	for name, lose := range map[string]func(*fleet){
		"killed": func(f *fleet) { f.stop() },
		"silent": func(f *fleet) { f.hosts[0].cut.Store(true) },
	} {
		for limit, admits := range map[string]bool{
			"limit: 100/s": true, "limit: 100/s, on_outage: allow": true, "limit: 100/s, on_outage: deny": false,
			"limit: 100/s, strict: true": false, "quota: 100/day": true, "quota: 100/day, on_outage: deny": false,
		} {
			t.Run(name+" "+limit, func(t *testing.T) {
				direct(t, 1, "{name: r, "+limit+"}", func(t *testing.T, f *fleet) {
					h := f.hosts[0]
					lose(f)
					var waited time.Duration
					for i := range 100 {
						waited += timed(func() {
							decision := h.try("r", fmt.Sprint(i), 1)
							require.True(t, decision.Outage)
							require.Equal(t, admits, decision.Allowed)
						})
						time.Sleep(100 * time.Millisecond)
					}
					require.LessOrEqual(t, waited, askTimeout)
					require.True(t, h.Stats().Outage)

					h.cut.Store(false)
					f.failOver()
					require.False(t, h.allowed("r", "after", 1).Outage)
				})
			})
		}
	}
}

func TestLocalSplitsSumToOneLimit(t *testing.T) {
	for _, rate := range []int{2, 100} {
		bothWays(t, 4, fmt.Sprintf("{name: r, limit: %d/s}", rate), func(t *testing.T, f *fleet) {
			time.Sleep(2 * time.Second)
			f.stop()
			admitted := sum(f.together(func(_ int, n *node) int { return n.offer("r", "k", 100, 10*time.Second) }))
			require.LessOrEqual(t, admitted, 11*rate)
			require.GreaterOrEqual(t, admitted, 9*rate)
		})
	}
}

func TestWhatLocalAdmittedBeyondTheLimitIsRepaid(t *testing.T) {
	direct(t, 2, "{name: r, limit: 100/hour}", func(t *testing.T, f *fleet) {
		time.Sleep(2 * time.Second)
		f.hosts[1].cut.Store(true)
		require.Equal(t, 100, f.hosts[0].drain("r", "k"))
		require.Equal(t, 50, f.hosts[1].drain("r", "k"))
		f.hosts[1].cut.Store(false)
		time.Sleep(2 * time.Second)
		require.EqualValues(t, -50, f.explain("r", "k").Level)
		require.InDelta(t, 51*36, f.hosts[0].refused("r", "k", 1).RetryAfter.Seconds(), 10)
	})
}

func TestDenySpendsOnlyWhatIsValidlyHeld(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 1000/s, on_outage: deny}", func(t *testing.T, f *fleet) {
		h := f.hosts[0]
		h.offer("r", "k", 100, 2*time.Second)
		f.stop()
		require.Equal(t, 300, h.offer("r", "k", 100, 3*time.Second))
		h.offer("r", "k", 100, protocol.Lease-3*time.Second)
		require.Zero(t, h.offer("r", "k", 100, time.Second))
	})
}

func TestBeforeRulesArriveAllowWaitsOnceAndWaitWaits(t *testing.T) {
	direct(t, 0, "{name: r, limit: 1/s}", func(t *testing.T, f *fleet) {
		f.stop()
		h := f.dial(f.server.Load)
		require.Equal(t, askTimeout, timed(func() {
			for range 10 {
				_, err := h.Limiter("r").Allow(t.Context(), "k")
				require.ErrorIs(t, err, agent.ErrNotReady)
			}
		}))
		require.Nil(t, h.Rules())
		require.EqualValues(t, 10, h.Stats().NotReady)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, h.Limiter("r").Wait(ctx, "k"), context.DeadlineExceeded)
		result := h.waitAside(t.Context(), "r", "k", 1)
		time.Sleep(time.Minute)
		require.Empty(t, result)
		f.elect()
		require.NoError(t, <-result)
		<-h.Ready()
	})
}
