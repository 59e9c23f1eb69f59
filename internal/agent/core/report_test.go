package core_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const start = time.Second

// opened returns a core that has sent its opening. Its own clock reads clock.
func opened(t *testing.T, limit string, clock *time.Duration) *core.Core {
	t.Helper()
	set, err := rules.Parse([]byte("rules: [{name: api, limit: " + limit + "}, {name: plan, quota: 400/day}]"))
	require.NoError(t, err)
	c := core.New(start, core.Config{Now: func() time.Duration { return *clock }, OnReport: func() {}})
	update := protocol.Update{Term: 1, Clock: start, Interval: time.Second, Rules: set, Seats: []protocol.Seat{{Count: 1}}}
	require.NoError(t, c.Apply(start, &update))
	opening, _ := c.NextReport(start)
	require.True(t, opening.Opened)
	return c
}

// A leader sheds asks by their report's clock.
func TestAnAskIsNotDatedBackToTheLastVisit(t *testing.T) {
	askedAt := start + 900*time.Millisecond
	c := opened(t, "10/s", &askedAt)
	c.Tick(start)

	_, call, err := c.Decide(askedAt, &core.Request{Table: c.Table("api"), Cost: 1})
	require.NoError(t, err)
	c.Start(askedAt, call, func(time.Duration, *core.Call, ration.Decision, error) {})
	report, _ := c.NextReport(askedAt)

	require.Len(t, report.Asks, 1)
	require.True(t, report.Complete)
	require.Equal(t, start+tokens.AtLeast(askedAt-start), report.Clock)
	require.Equal(t, start, report.Clock-report.Lag)
}

func TestCallsBeyondTheServersMaxAsksGoToTheOutagePolicy(t *testing.T) {
	now := start
	c := opened(t, "10/s", &now)
	outages := 0
	call := func(keys ...string) []protocol.Ask {
		for _, key := range keys {
			_, call, err := c.Decide(now, &core.Request{Table: c.Table("api"), Key: key, Cost: 1})
			require.NoError(t, err)
			c.Start(now, call, func(_ time.Duration, _ *core.Call, decision ration.Decision, _ error) {
				if decision.Outage {
					outages++
				}
			})
		}
		report, _ := c.NextReport(now)
		return report.Asks
	}
	require.NoError(t, c.Apply(now, &protocol.Update{Term: 1, MaxAsks: 2}))
	asks := call("a", "b", "c")
	require.Len(t, asks, 2)
	require.Equal(t, 1, outages, "at once")

	answers := []protocol.Answer{{ID: asks[0].ID, Verdict: protocol.Admitted}}
	require.NoError(t, c.Apply(now, &protocol.Update{Term: 1, MaxAsks: 2, Answers: answers}))
	require.Len(t, call("d", "e"), 1)

	require.NoError(t, c.Apply(now, &protocol.Update{Term: 1}))
	require.Len(t, call("f", "g", "h"), 3)
	require.Equal(t, 2, outages)
}

func TestAStaleReadingOfTheClockDoesNotBackdateABatch(t *testing.T) {
	now := start + 50*time.Millisecond
	c := opened(t, "100000/s", &now)
	grant := protocol.Grant{Key: protocol.Key{Rule: "api"}, Share: allocator.Share{Cap: 10_000}, Tokens: 10_000}
	require.NoError(t, c.Apply(start, &protocol.Update{Term: 1, Interval: time.Second, Echo: start, Lease: protocol.Lease, Grants: []protocol.Grant{grant}}))
	request := core.Request{Table: c.Table("api"), Cost: 1}
	_, _, err := c.Decide(start, &request)
	require.NoError(t, err)
	_, ok := request.Table.Find("").Take(100)
	require.True(t, ok)

	c.Tick(start + time.Millisecond)
	report, _ := c.NextReport(now)
	require.Equal(t, []protocol.Charge{{Tokens: 101}}, report.Usages[0].Charges)
}

func TestALateAnswerGivesEachKeyItsOwnState(t *testing.T) {
	now := start
	c := opened(t, "60/s", &now)
	_, call, err := c.DecideAll(now, []core.Request{{Table: c.Table("api"), Cost: 1}, {Table: c.Table("plan"), Cost: 1}})
	require.NoError(t, err)
	c.Start(now, call, func(time.Duration, *core.Call, ration.Decision, error) {})
	ask, _ := c.NextReport(now)
	now += protocol.MinAskTimeout
	c.Tick(now)

	states := map[string]protocol.State{
		"api":  {Term: 1, Serial: 1, Snapshot: tokens.Snapshot{Level: 33, Burst: 60}},
		"plan": {Term: 1, Serial: 2, Snapshot: tokens.Snapshot{Level: 304, Burst: 400}},
	}
	answer := protocol.Answer{ID: ask.Asks[0].ID, Verdict: protocol.Admitted, States: []protocol.State{states["api"], states["plan"]}}
	require.NoError(t, c.Apply(now, &protocol.Update{Term: 1, Answers: []protocol.Answer{answer}}))
	c.Close(now)
	closing, _ := c.NextReport(now)

	remembered := map[string]protocol.State{}
	for _, record := range closing.Records {
		remembered[record.Key.Rule] = record.State
	}
	require.Equal(t, states, remembered)
}
