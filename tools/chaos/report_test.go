package main

import (
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/internal/testkit/offer"
	"github.com/ration-limiter/ration/rules"
)

func call(door int, at time.Duration) offer.Call {
	return offer.Call{Arrival: sim.Arrival{At: at, Host: door, Cost: 1}, Returned: at, Allowed: true}
}

func TestAuditCatchesBrokenPromises(t *testing.T) {
	set, err := rules.Parse([]byte(rulesYAML))
	require.NoError(t, err)
	r := &run{downtimes: []downtime{{victim, period{time.Second, 2 * time.Second}}}}
	check := func(rule string, calls ...offer.Call) error { return audit(io.Discard, set.Get(rule), calls, r) }
	many := func(n int, outage bool) []offer.Call {
		c := call(0, 0)
		c.Outage = outage
		return slices.Repeat([]offer.Call{c}, n)
	}
	assert.NoError(t, check("over", many(1000, false)...))
	assert.ErrorContains(t, check("over", many(1001, false)...), "over the limit")
	assert.NoError(t, check("over", many(1001, true)...))
	assert.ErrorContains(t, check("strict", many(51, true)...), "over the limit", "deny excuses nothing")

	failed := func(door int, at time.Duration) offer.Call {
		c := call(door, at)
		c.Allowed, c.Err = false, errors.New("refused to connect")
		return c
	}
	assert.NoError(t, check("over", failed(victim, time.Second)))
	assert.Error(t, check("over", failed(victim, 3*time.Second)), "the daemon was back")
	assert.Error(t, check("over", failed(0, time.Second)), "another host")
	assert.Error(t, check("over", failed(hosts+victim, time.Second)), "a library")
}

func TestLongestGapCountsOnlyExactAnswersOfOneDoor(t *testing.T) {
	guessed := call(0, 50)
	guessed.Outage = true
	calls := []offer.Call{call(0, 10), call(1, 40), guessed, call(0, 80), call(0, 90)}
	assert.EqualValues(t, 70, longestGap(calls, 0, period{0, 100}))
	assert.EqualValues(t, 110, longestGap(calls, 0, period{0, 200}))
	assert.EqualValues(t, 100, longestGap(calls, 2, period{0, 100}))
}

func TestJudge(t *testing.T) {
	f := failure{within: time.Second, seamless: true}
	good := outcome{gap: time.Second, over: 0.99, under: 1, left: 100}
	require.NoError(t, f.judge(good, true))
	for name, c := range map[string]struct {
		spoil func(*outcome)
		timed bool
	}{
		"slow":       {func(o *outcome) { o.gap++ }, true},
		"throttled":  {func(o *outcome) { o.under = 0.98 }, true},
		"unmeasured": {func(o *outcome) { o.over = math.NaN() }, true},
		"an outage":  {func(o *outcome) { o.outages = 1 }, true},
		"minted":     {func(o *outcome) { o.left++ }, false},
		"lost":       {func(o *outcome) { o.left-- }, false},
	} {
		o := good
		c.spoil(&o)
		assert.Error(t, f.judge(o, true), name)
		assert.Equal(t, c.timed, f.judge(o, false) == nil, name)
	}
	good.held, good.left = 10, 90
	assert.NoError(t, f.judge(good, true))
	good.left = 89
	assert.Error(t, f.judge(good, true))
}

func TestExpectNotesOnlyMisses(t *testing.T) {
	var out strings.Builder
	r := report{out: &out}
	r.expect(true, "%d were refused", 0)
	r.expect(false, "%d were refused", 7)
	assert.Equal(t, "  ok      0 were refused\n  MISSED  7 were refused\n", out.String())
	assert.EqualError(t, errors.Join(r.misses...), "7 were refused")
}

func TestPlan(t *testing.T) {
	plan, err := (&flags{Only: []string{"host", "flood"}, Short: true, Rounds: 2, Outage: time.Minute}).plan()
	require.NoError(t, err)
	assert.Len(t, plan.failures, 2)
	assert.Len(t, plan.drills, 2)
	plan, err = (&flags{Short: true, Rounds: 1, Outage: time.Minute}).plan()
	require.NoError(t, err)
	assert.Empty(t, plan.drills)
	_, err = (&flags{Only: []string{"fire"}, Rounds: 1, Outage: time.Minute}).plan()
	assert.ErrorContains(t, err, `"fire" is none of stop, kill`)
	_, err = (&flags{Rounds: 1, Outage: time.Second}).plan()
	assert.EqualError(t, err, "--outage must be from 20s to 30m0s")
}
