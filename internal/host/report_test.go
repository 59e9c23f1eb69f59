package host_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/host"
	"github.com/ration-limiter/ration/rules"
)

// A leader sheds asks by their report's clock.
func TestAnAskIsNotDatedBackToTheLastVisit(t *testing.T) {
	const start, askedAt = time.Second, 1900 * time.Millisecond
	set, err := rules.Parse([]byte("rules: [{name: api, limit: 10/s}]"))
	require.NoError(t, err)
	core := host.New(start, host.Config{OnReport: func() {}, OnDue: func() {}})
	update := allocator.Update{Term: 1, Clock: start, Interval: time.Second, Rules: set, Seats: []allocator.Seat{{Count: 1}}}
	require.NoError(t, core.Apply(start, &update))
	opening, _ := core.NextReport(start)
	require.True(t, opening.Opened)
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
