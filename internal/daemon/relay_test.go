package daemon_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

// startHost runs a daemon of the leader at address, as cmd/agent does.
func startHost(t *testing.T, address string) door {
	t.Helper()
	return start(t, daemon.Config{Agent: agenttest.Connect(t, address)})
}

func spend(t *testing.T, limiter *agent.Limiter, cost int64) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	require.NoError(t, limiter.WaitN(ctx, "", cost))
}

func TestProcessesAndRemoteCallersOfAllHostsShareOneLimit(t *testing.T) {
	leader := leadertest.Start(t, testRules)
	first, second := startHost(t, leader.Address), startHost(t, leader.Address)
	spend(t, agenttest.Connect(t, first.GRPC).Limiter("plan"), 60)
	first.expect(200, "wait", `{"rule": "plan", "cost": 30}`)
	id := first.expect(200, "acquire", `{"rule": "pool", "timeout_ms": 20000, "ttl_ms": 3600000}`).fields.ID
	second.expect(429, "acquire", `{"rule": "pool"}`)

	first.Stop()
	second.expect(200, "release", withID(id, ""))
	second.expect(200, "acquire", `{"rule": "pool", "timeout_ms": 20000}`)
	spend(t, agenttest.Connect(t, second.GRPC).Limiter("plan"), 10)
	second.expect(429, "check", `{"rule": "plan"}`)
}

func TestTheDaemonFollowsRulesAndStaysReadyWithoutItsLeader(t *testing.T) {
	leader := leadertest.Start(t, testRules)
	d := startHost(t, leader.Address)
	d.expect(200, "wait", `{"rule": "api"}`)
	leader.SetRules("rules: [{name: renamed, limit: 1/s, on_outage: allow}]")
	require.Eventually(t, func() bool { return d.post("check", `{"rule": "api", "cost": 0}`).status == 404 }, 10*time.Second, 10*time.Millisecond)

	leader.Kill()
	d.awaitMetric("ration_agent_outage 1")
	assert.Contains(t, d.expect(200, "check", `{"rule": "renamed"}`).text, `"outage":true`)
	assert.Equal(t, 200, d.send(http.MethodGet, "/readyz", "").status)
}
