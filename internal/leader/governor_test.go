package leader

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

// deadAsk is the age at which the caller of a near agent has surely given up.
const deadAsk = protocol.MinAskTimeout + deadMargin

func oneCoreGovernor() *governor {
	g := newGovernor()
	g.turns = make(chan struct{}, 1)
	return g
}

func TestTheIntervalFollowsAgentsAndTheWaitForATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := oneCoreGovernor()
		require.Equal(t, protocol.DefaultInterval, g.measure(500))
		require.Equal(t, time.Second, g.measure(5000))
		require.False(t, g.busy())

		g.takeTurn()
		time.AfterFunc(400*time.Millisecond, g.endTurn)
		require.Equal(t, 400*time.Millisecond, g.measure(1))
		require.True(t, g.busy())

		for range 10 {
			g.measure(1)
		}
		require.Equal(t, protocol.DefaultInterval, g.measure(1))
		require.False(t, g.busy())
	})
}

func openLink(t *testing.T, now time.Duration) *session.Link {
	t.Helper()
	ledger := ledger.New(now, time.Now(), ledger.Config{Term: 1})
	link, err := ledger.Join(now, protocol.Hello{ID: 1}, func() {})
	require.NoError(t, err)
	ledger.RosterStored([]protocol.AgentID{1})
	require.NoError(t, ledger.Report(now, link, &protocol.Report{Seq: 1, Opened: true}))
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
		report := protocol.Report{Clock: now - c.age, Usages: make([]protocol.Usage, 1), Asks: []protocol.Ask{{ID: 1}, {ID: 2, Patience: time.Hour}}}
		newGovernor().admit(link, &report, now, c.busy)

		update, _ := link.Drain(now)
		require.Len(t, report.Usages, 1)
		if c.shed {
			require.Equal(t, []protocol.Ask{{ID: 2, Patience: time.Hour}}, report.Asks)
			require.Equal(t, []protocol.Answer{{ID: 1, Verdict: protocol.Undecided, Block: update.Answers[0].Block}}, update.Answers)
			require.InDelta(t, c.age*3/4, update.Answers[0].Block, float64(c.age/4))
		} else {
			require.Len(t, report.Asks, 2)
			require.Empty(t, update.Answers)
		}
	}
}

// maxAsksAfter returns what agents are told after some measures, each of which
// follows a report with asks of one age.
func maxAsksAfter(t *testing.T, g *governor, measures int, age time.Duration) int {
	t.Helper()
	const now = time.Minute
	link := openLink(t, 0)
	for range measures {
		g.admit(link, &protocol.Report{Clock: now - age, Asks: make([]protocol.Ask, 10)}, now, false)
		g.fitMaxAsks()
	}
	g.admit(link, &protocol.Report{Clock: now}, now, false)
	update, _ := link.Drain(now)
	return update.MaxAsks
}

func TestAgentsMayAskLessWhileAsksWaitAtABusyLeader(t *testing.T) {
	g := newGovernor()
	require.Zero(t, maxAsksAfter(t, g, 10, 4*steadyAge), "the delay is not the leader's")

	g.lag.Store(int64(2 * busyLag))
	require.Equal(t, noMaxAsks/8, maxAsksAfter(t, g, 3, 4*steadyAge))
	require.Equal(t, noMaxAsks/8, maxAsksAfter(t, g, 10, steadyAge))
	require.Equal(t, 1, maxAsksAfter(t, g, 50, time.Hour))
	require.Zero(t, maxAsksAfter(t, g, 80, time.Millisecond))
}

func TestFewAsksAmongManyReportsAreNotShed(t *testing.T) {
	const now = time.Minute
	link := openLink(t, 0)
	g := newGovernor()
	for range 10 {
		g.admit(link, &protocol.Report{}, now, true)
	}
	g.measure(1)

	stale := protocol.Report{Clock: now - deadAsk, Asks: make([]protocol.Ask, 3)}
	g.admit(link, &stale, now, true)
	require.Len(t, stale.Asks, 3)

	g.measure(1)
	g.admit(link, &stale, now, true)
	require.Empty(t, stale.Asks, "asks have become most of the work")
}

func TestNoTokenGoesToACallerWhoHasGivenUp(t *testing.T) {
	const now = time.Minute
	require.Greater(t, tokens.AtLeast(deadAsk), protocol.MinAskTimeout)
	link := openLink(t, 0)
	report := protocol.Report{Clock: now - deadAsk - 1, Asks: []protocol.Ask{{ID: 1}, {ID: 2, Patience: time.Hour}}}
	newGovernor().admit(link, &report, now, false)

	update, _ := link.Drain(now)
	require.Equal(t, []protocol.Ask{{ID: 2, Patience: time.Hour}}, report.Asks)
	require.Equal(t, []protocol.Answer{{ID: 1, Verdict: protocol.Undecided}}, update.Answers, "an idle leader holds nobody back")
}

func TestTheFirstAsksAreNotBlamedForTheTimeThatTheRulesTook(t *testing.T) {
	const now = time.Minute
	report := protocol.Report{Clock: now - 3*time.Second, Asks: make([]protocol.Ask, 1)}
	newGovernor().admit(openLink(t, now), &report, now, true)
	require.Len(t, report.Asks, 1)
}
