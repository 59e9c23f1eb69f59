package leader_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

const (
	patience, poll = 20 * time.Second, 10 * time.Millisecond
	// hourly refills too slowly for a test to see, and decides nothing without a leader.
	hourly = "rules: [{name: api, limit: 10/hour, on_outage: deny}]"
)

func connect(t *testing.T, address string, options ...agent.Option) *agent.Agent {
	t.Helper()
	a, err := agent.Connect(t.Context(), address, options...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = a.Close() })
	select {
	case <-a.Ready():
	case <-time.After(patience):
		require.FailNow(t, "the rules never came")
	}
	return a
}

// spend is spendOn for the rule of hourly.
func spend(t *testing.T, a *agent.Agent, most int) (admitted int) {
	t.Helper()
	return spendOn(t, a, "api", most)
}

// spendOn calls until the leader has admitted most calls or refused one, and
// returns how many it admitted. Calls left to the outage policy are repeated.
func spendOn(t *testing.T, a *agent.Agent, rule string, most int) (admitted int) {
	t.Helper()
	for deadline := time.Now().Add(patience); admitted < most; {
		decision, err := a.Limiter(rule).Allow(t.Context(), "key")
		require.NoError(t, err)
		switch {
		case decision.Allowed:
			admitted++
		case !decision.Outage && decision.RetryAfter > time.Minute:
			return admitted
		default:
			require.True(t, time.Now().Before(deadline), "no leader decided: %+v", decision)
			time.Sleep(poll)
		}
	}
	return admitted
}

// withStandby returns a leader and a standby that know of each other.
func withStandby(t *testing.T, rulesYAML string) (first, second *leadertest.Replica) {
	t.Helper()
	first = leadertest.Start(t, rulesYAML)
	second = first.Add()
	first.AwaitMetric("ration_leader_replicas", 2)
	second.AwaitMetric("ration_leader_replicas", 2)
	return first, second
}

func awaitCheckpoint(t *testing.T, r *leadertest.Replica) {
	t.Helper()
	spent := time.Now()
	require.Eventually(t, func() bool {
		elapsed, age := time.Since(spent), r.Metric("ration_leader_checkpoint_age_seconds")
		return age >= 0 && age < elapsed.Seconds()
	}, patience, poll)
}
