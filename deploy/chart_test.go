// Package deploy_test renders the chart with Helm, and needs no cluster.
package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// render returns what Helm prints for one template.
func render(t *testing.T, template, values string) (string, error) {
	t.Helper()
	helm, err := exec.LookPath("helm")
	if err != nil {
		t.Skip("helm is not on PATH")
	}
	// Reading the chart here lets Go's cache of test results see its changes.
	chart := t.TempDir()
	require.NoError(t, os.CopyFS(chart, os.DirFS("k8s")))
	command := exec.CommandContext(t.Context(), helm, "template", "ration", chart, "--values=-", "--show-only=templates/"+template)
	command.Stdin = strings.NewReader(values)
	output, err := command.CombinedOutput()
	return string(output), err
}

// requireSameRules holds the rules that the chart stores to the values, read as a rules file.
func requireSameRules(t *testing.T, values string) {
	t.Helper()
	output, err := render(t, "rules.yaml", values)
	require.NoError(t, err, output)
	var configMap struct{ Data map[string]string }
	require.NoError(t, yaml.Unmarshal([]byte(output), &configMap))
	stored, err := rules.Parse([]byte(configMap.Data["rules.yaml"]))
	require.NoError(t, err)
	typed, err := rules.Parse([]byte(values))
	require.NoError(t, err)
	require.Equal(t, ruleset.Digest(typed), ruleset.Digest(stored), configMap.Data["rules.yaml"])
}

// Helm reads these as numbers and booleans before the chart sees them.
var lookalikes = []string{"007", "NO", "1.10", "1234567890123456789", "0x1f", "1_000", "1e3"}

func TestTextInRulesIsRefusedWithoutQuotes(t *testing.T) {
	for _, rule := range []string{
		"{name: %s, limit: 1/s}",
		"{name: a, limit: 1/s, overrides: [{key: %s, limit: 2/s}]}",
		"{name: a, limit: 1/s, Overrides: [{KEY: %s, limit: 2/s}]}",
		"{name: a, limit: 1/s, envoy: {domain: %s}}",
		"{name: a, limit: 1/s, envoy: {domain: d, descriptor: [{key: %s}]}}",
		"{name: a, limit: 1/s, envoy: {domain: d, descriptor: [{key: k, value: %s}]}}",
		"{name: a, limit: 1/s, envoy: {domain: d, descriptor: [{key: k}], replaces: [%s]}}",
	} {
		values := "rules:\n"
		for _, text := range lookalikes {
			values += "  - " + fmt.Sprintf(rule, text) + "\n"
		}
		output, err := render(t, "rules.yaml", values)
		require.Error(t, err, rule)
		// Helm 3 and Helm 4 write the path differently.
		for i, text := range lookalikes {
			require.Regexp(t, fmt.Sprintf(`rules[./]%d[./].*string`, i), output, text)
		}
	}
}

func TestQuotedTextAndLargeCountsAreKeptAsTyped(t *testing.T) {
	values := "rules:\n  - {name: large, limit: 1000/s, burst: 1000000000000000, max_keys: 4000000}\n"
	values += "  - {name: dated, limit: 1/s, overrides: [{key: 2030-01-31, limit: 2/s, expires: 2130-01-31T18:00:00Z}]}\n"
	for _, text := range lookalikes {
		values += fmt.Sprintf("  - {name: %[1]q, limit: 1/s, overrides: [{key: %[1]q, limit: 2/s}],"+
			" envoy: {domain: %[1]q, descriptor: [{key: %[1]q, value: %[1]q}, {key: user}]}}\n", text)
	}
	requireSameRules(t, values)
}

func TestOnlyTheChartsOwnEtcdIsCompacted(t *testing.T) {
	own, err := render(t, "leader.yaml", "")
	require.NoError(t, err, own)
	require.Contains(t, own, "--etcd-compaction=1m")

	shared, err := render(t, "leader.yaml", "etcd: {endpoints: [shared:2379]}")
	require.NoError(t, err, shared)
	require.NotContains(t, shared, "--etcd-compaction")
}
