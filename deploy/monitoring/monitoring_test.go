// Package monitoring_test holds the alerts, the dashboard and their manual to
// the metrics that real servers give.
package monitoring_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

const secretKey = "key-that-no-metric-may-name"

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// find returns the first group of every match, of which there must be some.
func find(t *testing.T, pattern, text string) []string {
	t.Helper()
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	require.NotEmpty(t, found, pattern)
	return found
}

// scrape returns the metrics of a leader and a daemon that have made a decision.
func scrape(t *testing.T) string {
	t.Helper()
	leader := leadertest.Start(t, "rules: [{name: api, limit: 10/s}]")
	a := agenttest.Connect(t, leader.Address)
	_, err := a.Limiter("api").Allow(t.Context(), secretKey)
	require.NoError(t, err)

	var pages strings.Builder
	for _, url := range []string{leader.URL, "http://" + daemontest.Start(t, daemon.Config{Agent: a}).HTTP} {
		response, err := leader.Client.Get(url + "/metrics")
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, response.StatusCode)
		_, err = io.Copy(&pages, response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
	}
	return pages.String()
}

func TestServersGiveWhatIsUsedAndDocumented(t *testing.T) {
	scraped := scrape(t)
	assert.NotContains(t, scraped, secretKey)
	assert.Contains(t, scraped, `ration_agent_ask_reasons_total{reason="small_burst",rule="api"} 1`)
	for _, reason := range find(t, `reason="(\w+)"`, scraped) {
		assert.Contains(t, read(t, "../../docs/monitoring.md"), "`"+reason+"`")
	}

	series := find(t, `(?m)^(ration_\w+)`, scraped)
	for _, file := range []string{"alerts.yaml", "dashboard.json", "../../docs/operating.md"} {
		text := read(t, file)
		for _, name := range find(t, `\b(ration_\w+)`, text) {
			assert.True(t, slices.Contains(series, name), "%s uses %s, which no server gives", file, name)
		}
		for _, selector := range regexp.MustCompile(`(ration_\w+)\{[^}]*outcome=\\?"(\w+)`).FindAllStringSubmatch(text, -1) {
			assert.Contains(t, scraped, selector[1]+`{outcome="`+selector[2]+`",rule="api"}`, file)
		}
	}

	given := slices.Compact(slices.Sorted(slices.Values(find(t, `# TYPE (ration_\w+ \w+)`, scraped))))
	var documented []string
	for _, row := range find(t, "(?m)^\\| `(ration_\\w+` \\| \\w+)", read(t, "../../docs/monitoring.md")) {
		documented = append(documented, strings.Replace(row, "` |", "", 1))
	}
	assert.ElementsMatch(t, given, documented)
}

func TestEveryAlertHasATestAndARunbookEntry(t *testing.T) {
	alerts := find(t, `- alert: (\w+)`, read(t, "alerts.yaml"))
	assert.Subset(t, find(t, `alertname: (\w+)`, read(t, "alerts_test.yaml")), alerts)
	assert.Equal(t, alerts, find(t, `(?m)^### (Ration\w+)`, read(t, "../../docs/operating.md")))
}

func TestDashboardQueriesParse(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		t.Skip("promtool is not on PATH; it comes with Prometheus")
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard))

	// promtool parses queries only as parts of rules.
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules += "  - record: panel\n    expr: |\n      " + strings.ReplaceAll(target.Expr, "$__rate_interval", "1m") + "\n"
		}
	}
	require.Contains(t, rules, "ration_")
	file := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(file, []byte(rules), 0o600))
	output, err := exec.CommandContext(t.Context(), promtool, "check", "rules", "--lint=none", file).CombinedOutput()
	require.NoError(t, err, "%s", output)
}
