package main

import (
	"errors"
	"io"
	"math"
	"slices"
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

func TestPlan(t *testing.T) {
	plan, err := (&flags{Only: []string{"host"}, Short: true, Rounds: 2}).plan()
	require.NoError(t, err)
	assert.Len(t, plan, 2)
	_, err = (&flags{Only: []string{"flood"}, Rounds: 1}).plan()
	assert.ErrorContains(t, err, `"flood" is none of stop, kill`)
}
