package host_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/host"
	"github.com/ration-limiter/ration/rules"
)

const start = time.Second

// opened returns a core that has sent its opening. Its own clock reads clock.
func opened(t *testing.T, limit string, clock *time.Duration) *host.Core {
	t.Helper()
	set, err := rules.Parse([]byte("rules: [{name: api, limit: " + limit + "}, {name: plan, quota: 400/day}]"))
	require.NoError(t, err)
	core := host.New(start, host.Config{Now: func() time.Duration { return *clock }, OnReport: func() {}, OnDue: func() {}})
	update := allocator.Update{Term: 1, Clock: start, Interval: time.Second, Rules: set, Seats: []allocator.Seat{{Count: 1}}}
	require.NoError(t, core.Apply(start, &update))
	opening, _ := core.NextReport(start)
	require.True(t, opening.Opened)
	return core
}

// A leader sheds asks by their report's clock.
func TestAnAskIsNotDatedBackToTheLastVisit(t *testing.T) {
	askedAt := start + 900*time.Millisecond
	core := opened(t, "10/s", &askedAt)
	core.Tick(start)

	_, call, err := core.Decide(askedAt, &host.Request{Table: core.Table("api"), Cost: 1})
	require.NoError(t, err)
	core.Start(askedAt, call, func(time.Duration, *host.Call, host.Outcome, error) {})
	report, _ := core.NextReport(askedAt)

	require.Len(t, report.Asks, 1)
	require.True(t, report.Complete)
	require.Equal(t, start+allocator.AtLeast(askedAt-start), report.Clock)
	require.Equal(t, start, report.Clock-report.Lag)
}

func TestAStaleReadingOfTheClockDoesNotBackdateABatch(t *testing.T) {
	now := start + 50*time.Millisecond
	core := opened(t, "100000/s", &now)
	grant := allocator.Grant{Key: allocator.Key{Rule: "api"}, Share: allocator.Share{Cap: 10_000}, Tokens: 10_000}
	require.NoError(t, core.Apply(start, &allocator.Update{Term: 1, Interval: time.Second, Echo: start, Lease: allocator.Lease, Grants: []allocator.Grant{grant}}))
	request := host.Request{Table: core.Table("api"), Cost: 1}
	_, _, err := core.Decide(start, &request)
	require.NoError(t, err)
	_, ok := request.Table.Find("").Take(100)
	require.True(t, ok)

	core.Tick(start + time.Millisecond)
	report, _ := core.NextReport(now)
	require.Equal(t, []allocator.Spend{{Tokens: 101}}, report.Usages[0].Spends)
}

func TestALateAnswerGivesEachKeyItsOwnState(t *testing.T) {
	now := start
	core := opened(t, "60/s", &now)
	_, call, err := core.DecideAll(now, []host.Request{{Table: core.Table("api"), Cost: 1}, {Table: core.Table("plan"), Cost: 1}})
	require.NoError(t, err)
	core.Start(now, call, func(time.Duration, *host.Call, host.Outcome, error) {})
	ask, _ := core.NextReport(now)
	now += host.AskTimeout
	core.Tick(now)

	states := map[string]allocator.State{"api": {Term: 1, Serial: 1, Level: 33, Burst: 60}, "plan": {Term: 1, Serial: 2, Level: 304, Burst: 400}}
	answer := allocator.Answer{ID: ask.Asks[0].ID, Verdict: allocator.Admitted, States: []allocator.State{states["api"], states["plan"]}}
	require.NoError(t, core.Apply(now, &allocator.Update{Term: 1, Answers: []allocator.Answer{answer}}))
	core.Close(now)
	farewell, _ := core.NextReport(now)

	remembered := map[string]allocator.State{}
	for _, record := range farewell.Records {
		remembered[record.Key.Rule] = record.State
	}
	require.Equal(t, states, remembered)
}
