package leader_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

// mixed has the rule of hourly, and two that may be decided in an outage.
const mixed = `rules:
  - {name: api, limit: 10/hour, on_outage: deny}
  - {name: bucket, limit: 10/day}
  - {name: quota, quota: 10/month}`

var lenient = []string{"bucket", "quota"}

func allow(t *testing.T, a *agent.Agent, rule, key string) ration.Decision {
	t.Helper()
	decision, err := a.Limiter(rule).Allow(t.Context(), key)
	require.NoError(t, err)
	return decision
}

func awaitOutage(t *testing.T, a *agent.Agent, outage bool) {
	t.Helper()
	require.Eventually(t, func() bool { return a.Stats().Outage == outage }, patience, poll)
}

// admitFlagged has each lenient rule admit some calls in an outage.
func admitFlagged(t *testing.T, a *agent.Agent, key string, calls int) {
	t.Helper()
	for _, rule := range lenient {
		for i := range calls {
			decision := allow(t, a, rule, key)
			require.True(t, decision.Allowed && decision.Outage, "call %d on %s: %+v", i, rule, decision)
		}
	}
}

func TestTheFleetIsServedThroughAnOutageOfEtcdAndNothingIsLost(t *testing.T) {
	t.Parallel()
	for name, newTerm := range map[string]bool{"the term survives": false, "a new term begins": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := withStandby(t, mixed)
			old := connect(t, first.Address)
			require.Equal(t, 4, spend(t, old, 4))
			for _, rule := range lenient {
				require.Equal(t, 2, spendOn(t, old, rule, 2))
			}

			first.Etcd.Stop()
			awaitOutage(t, old, true)
			second.AwaitMetric("ration_leader_replicas", 0)
			// Real time must pass, so that every lease from before the outage is over.
			time.Sleep(protocol.Lease)
			admitFlagged(t, old, "key", 3)
			denied := allow(t, old, "api", "key")
			require.True(t, !denied.Allowed && denied.Outage, "%+v", denied)
			status, answer := call(t, first, "/v1/check", `{"rule": "bucket", "key": "key"}`)
			require.Equal(t, http.StatusServiceUnavailable, status)
			require.Contains(t, answer, "cannot confirm with etcd")

			late := connect(t, second.Address)
			admitFlagged(t, late, "key", 3)
			admitFlagged(t, late, "whole", 10)
			for _, rule := range lenient {
				require.False(t, allow(t, old, rule, "whole").Allowed, "the agents still share one %s", rule)
			}

			leader := first
			if newTerm {
				leader = second
				returnWithoutTheTerm(t, first)
			} else {
				first.Etcd.Restart()
			}
			leader.AwaitLeading()
			leader.AwaitMetric("ration_leader_agents", 2)
			awaitOutage(t, old, false)
			awaitOutage(t, late, false)
			require.EqualValues(t, 1, leader.Metric("ration_leader_elections_total"))
			require.Equal(t, 6, spend(t, late, 20))
			for _, rule := range lenient {
				require.Equal(t, 2, spendOn(t, old, rule, 20), rule)
				require.False(t, allow(t, old, rule, "whole").Allowed, rule)
			}
		})
	}
}

// returnWithoutTheTerm restarts etcd, and ends the leader's lease before it can
// be renewed, so that nothing of the outage reaches a checkpoint.
func returnWithoutTheTerm(t *testing.T, leader *leadertest.Replica) {
	t.Helper()
	leader.EtcdLink.Cut()
	leader.Etcd.Restart()
	etcd := leader.Etcd.Client()
	oldest, err := etcd.Get(t.Context(), "/ration/election/candidates/", clientv3.WithFirstCreate()...)
	require.NoError(t, err)
	_, err = etcd.Revoke(t.Context(), clientv3.LeaseID(oldest.Kvs[0].Lease))
	require.NoError(t, err)
	leader.EtcdLink.Heal()
}

func TestAgentsLeaveALeaderThatIsCutFromEtcdAloneOnceItHasASuccessor(t *testing.T) {
	t.Parallel()
	first, second := withStandby(t, mixed)
	a := connect(t, first.Address)
	require.Equal(t, 2, spendOn(t, a, "quota", 2))

	// The standby is cut off too at first, so the agent has nowhere to go.
	second.EtcdLink.Cut()
	first.EtcdLink.BlackHole()
	awaitOutage(t, a, true)
	admitFlagged(t, a, "key", 3)
	require.EqualValues(t, 1, first.Metric("ration_leader_agents"))

	second.EtcdLink.Heal()
	second.AwaitMetric("ration_leader_agents", 1)
	first.AwaitMetric("ration_leader_agents", 0)
	require.EqualValues(t, 1, first.Metric("ration_leader_unconfirmed"), "it cannot know that it was replaced")
	awaitOutage(t, a, false)
	require.Equal(t, 5, spendOn(t, a, "quota", 20))

	// A process that is given only the old leader's address finds the new one too.
	late := connect(t, first.Address)
	second.AwaitMetric("ration_leader_agents", 2)
	awaitOutage(t, late, false)
	require.Equal(t, 7, spendOn(t, late, "bucket", 20))
}
