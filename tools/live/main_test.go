package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/internal/testkit/offer"
	"github.com/ration-limiter/ration/rules"
)

func TestTheIdealSeesCallsWhenTheyWereMade(t *testing.T) {
	trials, rulesYAML := (&flags{Longest: time.Second}).trials()
	require.Len(t, trials, busyRows+1)
	set, err := rules.Parse([]byte(rulesYAML))
	require.NoError(t, err)
	quiet := trials[busyRows]

	// The first call made is the last to return, and is wrongly refused.
	result, err := score(set.Get(quiet.log.Rule), time.Now(), []offer.Call{
		{Arrival: sim.Arrival{At: time.Second, Cost: 4}, Returned: time.Second, Allowed: true},
		{Arrival: sim.Arrival{At: 0, Cost: 4}, Returned: 2 * time.Second},
	})
	require.NoError(t, err)
	assert.EqualValues(t, 8, result.Ideal)
	assert.ErrorContains(t, quiet.Judge(&result), "admitted 50.00% of the ideal")
}
