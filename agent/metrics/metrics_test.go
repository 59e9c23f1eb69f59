package metrics_test

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/agent/metrics"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

func TestDecisionsAreCountedByRuleWhateverTheKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		local := agenttest.Local(t, "rules: [{name: api, limit: 2/day}]")
		collector := metrics.NewCollector(local)
		before := testutil.CollectAndCount(collector)
		for i := range 3000 {
			_, err := local.Limiter("api").Allow(t.Context(), strconv.Itoa(i/3))
			require.NoError(t, err)
		}
		time.Sleep(time.Second)

		assert.Equal(t, before, testutil.CollectAndCount(collector))
		require.NoError(t, testutil.CollectAndCompare(collector, strings.NewReader(`
# HELP ration_agent_decisions_total Decisions: admitted, refused, or shadowed (admitted only because the rule is a shadow).
# TYPE ration_agent_decisions_total counter
ration_agent_decisions_total{outcome="admitted",rule="api"} 2000
ration_agent_decisions_total{outcome="refused",rule="api"} 1000
ration_agent_decisions_total{outcome="shadowed",rule="api"} 0
`), "ration_agent_decisions_total"))
		problems, err := testutil.CollectAndLint(collector)
		require.NoError(t, err)
		assert.Empty(t, problems)
	})
}

type fixed agent.Stats

func (f fixed) Stats() agent.Stats { return agent.Stats(f) }

func TestAskLatencyIsCumulative(t *testing.T) {
	collector := metrics.NewCollector(fixed{AskLatency: agent.Latency{
		Bounds: []time.Duration{time.Millisecond, time.Second}, Counts: []uint64{3, 2, 1}, Sum: 4 * time.Second,
	}})
	require.NoError(t, testutil.CollectAndCompare(collector, strings.NewReader(`
# HELP ration_agent_ask_duration_seconds Time from an ask to its answer.
# TYPE ration_agent_ask_duration_seconds histogram
ration_agent_ask_duration_seconds_bucket{le="0.001"} 3
ration_agent_ask_duration_seconds_bucket{le="1"} 5
ration_agent_ask_duration_seconds_bucket{le="+Inf"} 6
ration_agent_ask_duration_seconds_sum 4
ration_agent_ask_duration_seconds_count 6
`), "ration_agent_ask_duration_seconds"))
}
