package leader

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/host"
)

func TestTheIntervalFollowsAgentsAndTheWaitForATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &governor{epoch: time.Now(), turns: make(chan struct{}, 1)}
		require.Equal(t, allocator.DefaultInterval, g.measure(500))
		require.Equal(t, time.Second, g.measure(5000))
		require.False(t, g.busy())

		g.takeTurn()
		time.AfterFunc(400*time.Millisecond, g.endTurn)
		require.Equal(t, 400*time.Millisecond, g.measure(1))
		require.True(t, g.busy())

		for range 10 {
			g.measure(1)
		}
		require.Equal(t, allocator.DefaultInterval, g.measure(1))
		require.False(t, g.busy())
	})
}

func openLink(t *testing.T, now time.Duration) *allocator.Link {
	t.Helper()
	ledger := allocator.New(now, time.Now(), allocator.Config{Term: 1})
	link, err := ledger.Join(now, allocator.Hello{ID: 1}, func() {})
	require.NoError(t, err)
	ledger.RosterStored([]allocator.AgentID{1})
	require.NoError(t, ledger.Report(now, link, &allocator.Report{Seq: 1, Opened: true}))
	return link
}

func TestOnlyABusyLeaderShedsAndOnlyStaleImpatientAsks(t *testing.T) {
	const now = time.Minute
	for _, c := range []struct {
		busy bool
		age  time.Duration
		shed bool
	}{{false, deadAsk, false}, {true, staleAsk / 2, false}, {true, time.Second, true}} {
		link := openLink(t, 0)
		report := allocator.Report{Clock: now - c.age, Usages: make([]allocator.Usage, 1), Asks: []allocator.Ask{{ID: 1}, {ID: 2, Patience: time.Hour}}}
		newGovernor().admit(link, &report, now, c.busy)

		update, _ := link.Drain(now)
		require.Len(t, report.Usages, 1)
		if c.shed {
			require.Equal(t, []allocator.Ask{{ID: 2, Patience: time.Hour}}, report.Asks)
			require.Equal(t, []allocator.Answer{{ID: 1, Verdict: allocator.Undecided, Block: update.Answers[0].Block}}, update.Answers)
			require.InDelta(t, minBlock*3/4, update.Answers[0].Block, float64(minBlock/4))
		} else {
			require.Len(t, report.Asks, 2)
			require.Empty(t, update.Answers)
		}
	}
}

func TestAgentsHoldBackLongerWhileSheddingLasts(t *testing.T) {
	g := newGovernor()
	for range 8 {
		g.wentStale.Store(true)
		g.measure(1)
	}
	require.Equal(t, allocator.MaxBlock, g.block())
	for range 50 {
		g.measure(1)
	}
	require.Equal(t, minBlock, g.block())
}

func TestFewAsksAmongManyReportsAreNotShed(t *testing.T) {
	const now = time.Minute
	link := openLink(t, 0)
	g := newGovernor()
	for range 10 {
		g.admit(link, &allocator.Report{}, now, true)
	}
	g.measure(1)

	stale := allocator.Report{Clock: now - deadAsk, Asks: make([]allocator.Ask, 3)}
	g.admit(link, &stale, now, true)
	require.Len(t, stale.Asks, 3)

	g.measure(1)
	g.admit(link, &stale, now, true)
	require.Empty(t, stale.Asks, "asks have become most of the work")
}

func TestNoTokenGoesToACallerWhoHasGivenUp(t *testing.T) {
	const now = time.Minute
	require.Greater(t, allocator.AtLeast(deadAsk), host.AskTimeout)
	link := openLink(t, 0)
	report := allocator.Report{Clock: now - deadAsk - 1, Asks: []allocator.Ask{{ID: 1}, {ID: 2, Patience: time.Hour}}}
	newGovernor().admit(link, &report, now, false)

	update, _ := link.Drain(now)
	require.Equal(t, []allocator.Ask{{ID: 2, Patience: time.Hour}}, report.Asks)
	require.Equal(t, []allocator.Answer{{ID: 1, Verdict: allocator.Undecided}}, update.Answers, "an idle leader holds nobody back")
}

func TestTheFirstAsksAreNotBlamedForTheTimeThatTheRulesTook(t *testing.T) {
	const now = time.Minute
	report := allocator.Report{Clock: now - 3*time.Second, Asks: make([]allocator.Ask, 1)}
	newGovernor().admit(openLink(t, now), &report, now, true)
	require.Len(t, report.Asks, 1)
}
