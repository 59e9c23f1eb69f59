package agent_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
)

// all checks one token of the key k under each rule.
func (n *node) all(rules ...string) agent.Decision {
	n.t.Helper()
	var checks []agent.Check
	for _, rule := range rules {
		checks = append(checks, agent.Check{Rule: rule, Key: "k", Cost: 1})
	}
	decision, err := n.AllowAll(n.t.Context(), checks...)
	assert.NoError(n.t, err)
	return decision
}

func TestARefusedPartLeavesTheOthersUncharged(t *testing.T) {
	for _, group := range []string{"limit: 10/min", "limit: 10/min, mode: optimistic", "limit: 10/min, strict: true", "quota: 10/day", "limit: 10/min, shadow: true"} {
		t.Run(group, func(t *testing.T) {
			for _, order := range [][]string{{"group", "route"}, {"route", "group"}} {
				bothWays(t, 2, "{name: route, limit: 3/min}, {name: group, "+group+"}", func(t *testing.T, f *fleet) {
					for i := range 5 {
						decision := f.hosts[i%2].all(order...)
						require.Equal(t, i < 3, decision.Allowed)
						require.Equal(t, "route", decision.Rule)
					}
					time.Sleep(news)
					require.EqualValues(t, 7, f.explain("group", "k").Level)
				})
			}
		})
	}
}

func TestBusyPartsAreChargedTogetherOrNotAtAll(t *testing.T) {
	bothWays(t, 3, "{name: wide, limit: 1000/day}, {name: narrow, quota: 400/day}", func(t *testing.T, f *fleet) {
		admitted := sum(f.together(func(i int, n *node) (count int) {
			order := [][]string{{"wide", "narrow"}, {"narrow", "wide"}}[i%2]
			for range 400 {
				if n.all(order...).Allowed {
					count++
				}
				time.Sleep(time.Millisecond)
			}
			return count
		}))
		require.Equal(t, 400, admitted)
		require.Equal(t, 600, f.hosts[0].drain("wide", "k"))
	})
}

func TestAllowAllTakesOneRoundTripAndThenNone(t *testing.T) {
	direct(t, 1, "{name: a, limit: 10000/s}, {name: b, quota: 1000000/day}, {name: c, limit: unlimited}", func(t *testing.T, f *fleet) {
		call := func() { require.True(t, f.hosts[0].all("a", "b", "c").Allowed) }
		require.Equal(t, roundTrip, timed(call))
		waits := 0
		for i := range 2000 {
			if timed(call) > 0 && i >= 1000 {
				waits++
			}
			time.Sleep(time.Millisecond)
		}
		require.LessOrEqual(t, waits, 20)
	})
}

func TestAKeyNamedTwiceIsChargedTwice(t *testing.T) {
	eachKind(t, 1, 101, func(t *testing.T, f *fleet, _ func(int) string) {
		admitted := 0
		for range 100 {
			if f.hosts[0].all("r", "r").Allowed {
				admitted++
			}
			time.Sleep(time.Millisecond)
		}
		require.Equal(t, 50, admitted)
		require.Equal(t, 1, f.hosts[0].drain("r", "k"))
	})
}

func TestAShadowPartNeverRefuses(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 5/day}, {name: s, limit: 1/day, shadow: true}", func(t *testing.T, f *fleet) {
		for i := range 6 {
			decision := f.hosts[0].all("s", "r")
			require.Equal(t, i < 5, decision.Allowed)
			require.Equal(t, i > 0 && i < 5, decision.Shadowed)
		}
	})
}

func TestAllowAllTakesOneToMaxChecks(t *testing.T) {
	direct(t, 1, "{name: r, limit: 100/day}", func(t *testing.T, f *fleet) {
		for _, count := range []int{0, agent.MaxChecks + 1} {
			_, err := f.hosts[0].AllowAll(t.Context(), slices.Repeat([]agent.Check{{Rule: "r", Key: "k", Cost: 1}}, count)...)
			require.ErrorIs(t, err, agent.ErrInvalid)
		}
		require.EqualValues(t, 100-agent.MaxChecks, f.hosts[0].all(slices.Repeat([]string{"r"}, agent.MaxChecks)...).Remaining)
	})
}
