package agent_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
)

const month = 31 * 24 * time.Hour

// A month of intervals would be 27 million ticks, and take a minute.
func TestALocalAgentRestsThroughAnIdleMonth(t *testing.T) {
	for name, pass := range map[string]func(*testing.T, *agent.Limiter){
		"asleep":  func(*testing.T, *agent.Limiter) { time.Sleep(month) },
		"waiting": func(t *testing.T, plan *agent.Limiter) { require.NoError(t, plan.Wait(t.Context(), "k")) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, err := agent.Local("rules: [{name: plan, quota: 100/month}, {name: api, limit: 1000/s}]")
				require.NoError(t, err)
				defer a.Close()
				plan, began := a.Limiter("plan"), time.Now()
				for range 100 {
					for _, limiter := range []*agent.Limiter{plan, a.Limiter("api")} {
						d, err := limiter.Allow(t.Context(), "k")
						require.NoError(t, err)
						require.True(t, d.Allowed)
					}
					time.Sleep(time.Millisecond)
				}
				pass(t, plan)
				require.InDelta(t, month, time.Since(began), float64(time.Second))
				d, err := plan.AllowN(t.Context(), "k", 99)
				require.NoError(t, err)
				require.True(t, d.Allowed)
			})
		})
	}
}
