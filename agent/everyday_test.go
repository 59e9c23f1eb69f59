package agent_test

import (
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
)

const everydayRules = `
  {name: api, limit: 100/min},
  {name: other, limit: 1000/min},
  {name: plan, quota: 10000/day},
  {name: login, limit: 100/min, strict: true}`

// visit has every host call rules for four seconds, each time for a new key.
func (f *fleet) visit(rules ...string) {
	f.together(func(host int, n *node) int {
		for i := range 40 {
			for _, rule := range rules {
				n.allowed(rule, "visitor "+strconv.Itoa(host)+" "+strconv.Itoa(i), 1)
			}
			time.Sleep(100 * time.Millisecond)
		}
		return 0
	})
}

func TestEveryVerbDecidesANewKeyInMemory(t *testing.T) {
	bothWays(t, 4, everydayRules, func(t *testing.T, f *fleet) {
		f.visit("api", "other")
		n, ctx := f.hosts[0], t.Context()
		api := n.Limiter("api")
		took := timed(func() {
			assert.EqualValues(t, 99, n.allowed("api", "allow", 1).Remaining)
			require.NoError(t, api.Wait(ctx, "wait"))
			d, err := n.AllowAll(ctx, agent.Check{Rule: "api", Key: "all", Cost: 2}, agent.Check{Rule: "other", Key: "all", Cost: 1})
			require.NoError(t, err)
			assert.True(t, d.Allowed)
			assert.EqualValues(t, 98, d.Remaining)
			reservation, err := api.Reserve(ctx, "reserve", 8)
			require.NoError(t, err)
			require.NoError(t, reservation.Settle(3))
		})
		assert.Zero(t, took)

		time.Sleep(news)
		assert.EqualValues(t, 98, f.explain("api", "all").Level)
		assert.EqualValues(t, 97, f.explain("api", "reserve").Level)
	})
}

func TestAStrictRuleAndAPeekStillAsk(t *testing.T) {
	bothWays(t, 2, everydayRules, func(t *testing.T, f *fleet) {
		f.visit("api", "login")
		assert.Positive(t, timed(func() { f.hosts[0].allowed("login", "new", 1) }))
		f.hosts[0].allowed("api", "alice", 3)
		time.Sleep(news)
		assert.EqualValues(t, 97, f.hosts[1].try("api", "alice", 0).Remaining)
	})
}

func TestSubscribersTogetherSpendExactlyTheBurst(t *testing.T) {
	bothWays(t, 6, "{name: api, limit: 3600/h, burst: 60}", func(t *testing.T, f *fleet) {
		f.visit("api")
		admitted := f.together(func(_ int, n *node) int { return n.drain("api", "alice") })
		assert.Equal(t, 60, sum(admitted))
	})
}

func TestRemainingFromAnAllowanceIsWithinATwentiethOfTheBurst(t *testing.T) {
	bothWays(t, 4, "{name: api, limit: 1000/h}", func(t *testing.T, f *fleet) {
		f.visit("api")
		random := rand.New(rand.NewPCG(1, 2))
		for range 100 {
			cost := 1 + random.Int64N(12)
			d := f.hosts[random.IntN(len(f.hosts))].allowed("api", "alice", cost)
			time.Sleep(news)
			level := f.explain("api", "alice").Level
			require.LessOrEqual(t, d.Remaining, level+1000/20+1)
			require.GreaterOrEqual(t, d.Remaining, level-1)
		}
	})
}

func TestAReturningCustomerOfAQuotaIsDecidedInMemory(t *testing.T) {
	bothWays(t, 2, everydayRules, func(t *testing.T, f *fleet) {
		f.visit("plan")
		a, b := f.hosts[0], f.hosts[1]
		a.allowed("plan", "acme", 1)
		b.allowed("plan", "acme", 100)
		for call := range int64(20) {
			time.Sleep(9 * time.Minute / time.Duration(1+call*call))
			assert.Zero(t, timed(func() { assert.Equal(t, 9898-call, a.allowed("plan", "acme", 1).Remaining) }))
		}

		time.Sleep(22 * time.Minute)
		status := f.explain("plan", "acme")
		assert.Empty(t, status.Holders)
		assert.EqualValues(t, 9879, status.Level)
	})
}

func TestStandingStockIsRecalledForTheLastOfAQuota(t *testing.T) {
	bothWays(t, 3, everydayRules, func(t *testing.T, f *fleet) {
		f.visit("plan")
		for _, n := range f.hosts {
			n.allowed("plan", "acme", 1)
		}
		time.Sleep(time.Minute)
		f.hosts[0].allowed("plan", "acme", 9997)
		time.Sleep(news)
		for _, n := range f.hosts {
			n.refused("plan", "acme", 1)
		}
	})
}

func TestANewKeyCostsNoAllocation(t *testing.T) {
	if testing.CoverMode() != "" {
		t.Skip("coverage counters stop the verbs from being inlined")
	}
	direct(t, 1, everydayRules, func(t *testing.T, f *fleet) {
		f.visit("api", "other")
		keys := make([]string, 20_000)
		for i := range keys {
			keys[i] = "client " + strconv.Itoa(i)
		}
		var next int
		var failures error
		allocations := testing.AllocsPerRun(len(keys)-1, func() {
			_, err := f.hosts[0].Limiter("api").Allow(t.Context(), keys[next])
			_, errAll := f.hosts[0].AllowAll(t.Context(), agent.Check{Rule: "api", Key: keys[next], Cost: 1}, agent.Check{Rule: "other", Key: keys[next], Cost: 1})
			failures = errors.Join(failures, err, errAll)
			next++
		})
		require.NoError(t, failures)
		assert.Zero(t, allocations)
	})
}
