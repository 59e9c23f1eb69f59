package leader_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/leader"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

func TestAStandbyRedirects(t *testing.T) {
	t.Parallel()
	first, second := withStandby(t, hourly)
	require.Equal(t, 10, spend(t, connect(t, second.Address), 20))
	first.AwaitMetric("ration_leader_agents", 1)
}

func TestAgentsFollowEveryKindOfFailoverAndNothingIsMinted(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*leadertest.Replica){
		"handover":          (*leadertest.Replica).Stop,
		"killed":            (*leadertest.Replica).Kill,
		"cut off from etcd": func(r *leadertest.Replica) { r.EtcdLink.BlackHole() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := withStandby(t, hourly)
			// Neither is told of the standby but by the leader.
			a, b := connect(t, first.Address), connect(t, first.Address)
			require.Equal(t, 4, spend(t, a, 4))

			failed := time.Now()
			fail(first)
			second.AwaitMetric("ration_leader_agents", 2)
			t.Log("both agents moved after", time.Since(failed))
			require.Equal(t, 6, spend(t, b, 20))
			require.Zero(t, spend(t, a, 1))
		})
	}
}

func TestUsageOutlivesEveryProcessReplacedInTurn(t *testing.T) {
	t.Parallel()
	first, second := withStandby(t, hourly)
	a := connect(t, first.Address)
	require.Equal(t, 4, spend(t, a, 4))
	require.NoError(t, a.Close())
	first.Stop()
	second.AwaitLeading()
	third := first.Add()
	second.Stop()
	third.Etcd.Restart()
	require.Equal(t, 6, spend(t, connect(t, third.Address), 20))
}

func TestUsageOutlivesARestartOfTheEmbeddedEtcd(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	embedded := func(c *leader.Config) { c.Etcd, c.DataDir = nil, dir }
	first := leadertest.Start(t, hourly, embedded)
	a := connect(t, first.Address)
	require.Equal(t, 4, spend(t, a, 4))
	require.NoError(t, a.Close())
	first.Stop()
	require.Equal(t, 6, spend(t, connect(t, first.Add(embedded).Address), 20))
}

func TestACheckpointOutlivesTheLeaderAndItsOnlyAgent(t *testing.T) {
	t.Parallel()
	first := leadertest.Start(t, hourly)
	require.Equal(t, 4, spend(t, connect(t, first.Address), 4))
	awaitCheckpoint(t, first)
	first.Kill()
	// The first agent never finds this replica, which waits out its lease.
	second := first.Add()
	second.AwaitMetric("ration_leader_missing_agents", 1)
	second.AwaitMetric("ration_leader_missing_agents", 0)
	require.Equal(t, 6, spend(t, connect(t, second.Address), 20))
}

func TestAnOutageOfEtcdSuspendsRulesThatDenyAndKeepsTheTerm(t *testing.T) {
	t.Parallel()
	r := leadertest.Start(t, hourly)
	a := connect(t, r.Address)
	require.Equal(t, 4, spend(t, a, 4))

	r.Etcd.Stop()
	r.AwaitMetric("ration_leader_unconfirmed", 1)
	decision := allow(t, a, "api", "key")
	require.True(t, decision.Outage)
	require.False(t, decision.Allowed)
	require.EqualValues(t, 1, r.Metric("ration_leader_agents"))

	r.Etcd.Restart()
	require.Equal(t, 6, spend(t, a, 20))
	require.EqualValues(t, 1, r.Metric("ration_leader_elections_total"))
}

func TestTheFleetRecoversFromARestoreToLowerTerms(t *testing.T) {
	t.Parallel()
	cluster := leadertest.NewCluster(t, hourly)
	restore := cluster.Etcd.Snapshot()
	for range 50 {
		_, err := cluster.Etcd.Client().Put(t.Context(), "other", "")
		require.NoError(t, err)
	}
	r := cluster.Add()
	a := connect(t, r.Address)
	require.Equal(t, 4, spend(t, a, 4))
	before := r.Metric("ration_leader_term")

	restore()
	r.AwaitMetric("ration_leader_elections_total", 2)
	r.AwaitLeading()
	require.Less(t, r.Metric("ration_leader_term"), before)
	require.Equal(t, 6, spend(t, a, 20), "the agent remembers what etcd forgot")
}

func TestInstallationsShareAnEtcdUnderDifferentPrefixes(t *testing.T) {
	t.Parallel()
	one := leadertest.Start(t, hourly)
	other := one.Add(func(c *leader.Config) { c.Prefix = "ration2/" })
	other.AwaitLeading()
	require.Equal(t, 10, spend(t, connect(t, one.Address), 20))
	require.Equal(t, 10, spend(t, connect(t, other.Address), 20))
}
