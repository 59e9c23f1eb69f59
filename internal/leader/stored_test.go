package leader_test

import (
	"archive/zip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/leader"
	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/leader/etcdserver"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
	"github.com/ration-limiter/ration/rules"
)

// firstRelease has a README that says what it holds.
const firstRelease = "testdata/d25cf6c/"

// stored is a leader on a copy of an old data directory.
type stored struct {
	*leadertest.Replica
	t *testing.T
}

func unpack(t *testing.T, name string) (dir string) {
	t.Helper()
	archive, err := zip.OpenReader(name)
	require.NoError(t, err)
	defer archive.Close()
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(dir, archive))
	return dir
}

func startOn(t *testing.T, dir string) stored {
	t.Helper()
	return stored{t: t, Replica: leadertest.Start(t, "rules: []", func(c *leader.Config) {
		c.Etcd, c.DataDir, c.Rules = nil, dir, firstRelease+"rules.yaml"
	})}
}

func (s stored) call(method, path, body string) []byte {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, strings.NewReader(body))
	require.NoError(s.t, err)
	response, err := s.Client.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	require.Equal(s.t, http.StatusOK, response.StatusCode, "%s", answer)
	return answer
}

func get[T any](s stored, path string) (answer T) {
	s.t.Helper()
	require.NoError(s.t, json.Unmarshal(s.call(http.MethodGet, path, ""), &answer))
	return answer
}

func (s stored) explain(rule, key string) admin.Explanation {
	s.t.Helper()
	return get[admin.Explanation](s, "/v1/explain?"+url.Values{"rule": {rule}, "key": {key}}.Encode())
}

func (s stored) awaitRecovery() {
	s.t.Helper()
	for deadline := time.Now().Add(patience); get[admin.Status](s, "/v1/status").Recovering; time.Sleep(poll) {
		require.True(s.t, time.Now().Before(deadline), "the leader still waits for its roster")
	}
}

func TestWhatTheFirstReleaseStoredOpensWhole(t *testing.T) {
	t.Parallel()
	dir := unpack(t, firstRelease+"data.zip")
	s := startOn(t, dir)
	require.Equal(t, 1, get[admin.Status](s, "/v1/status").MissingAgents, "the roster has the old daemon")
	s.awaitRecovery()
	s.checkRules()
	s.checkHistory()
	s.checkUsage()

	// The second leader reads what the first has added to the old data.
	s.Stop()
	s = startOn(t, dir)
	s.awaitRecovery()
	s.checkUsage()
	s.checkRollback()
}

func (s stored) checkRules() {
	want, err := rules.Parse([]byte(`rules:
  - {name: crowded, limit: 100/year, max_keys: 1}
  - {name: lowered, limit: 100/year, burst: 10}
  - {name: optimistic, limit: 100/year, mode: optimistic}
  - name: permits
    concurrency: 5
    target_latency: 250ms
    overrides: [{key: acme, concurrency: 9, expires: "2199-01-01T00:00:00Z"}]
  - {name: quota, quota: 1000/month, timezone: Europe/Berlin}
  - name: slow
    limit: 100/year
    overrides: [{key: acme, limit: 500/year}, {key: "trial-*", limit: 10/year}]
  - {name: strict, limit: 100/year, strict: true}
  - {name: visitors, limit: 10/s, shadow: true, on_outage: allow, envoy: {domain: shop, descriptor: [{key: user}]}}`))
	require.NoError(s.t, err)
	exported := s.call(http.MethodGet, "/v1/export", "")
	got, err := rules.Parse(exported)
	require.NoError(s.t, err)
	assert.Equal(s.t, ruleset.Digest(want), ruleset.Digest(got), "%s", exported)

	assert.Equal(s.t, "file", s.explain("slow", "trial-1").Source)
	assert.Equal(s.t, "api", s.explain("slow", "acme").Source)
	assert.Equal(s.t, "api", s.explain("lowered", "").Source)
}

func (s stored) checkHistory() {
	var lines []string
	for _, change := range get[admin.History](s, "/v1/history").Changes {
		first := change.Rules[0]
		lines = append(lines, fmt.Sprintf("%d %s %s, %s: %s %s %q",
			change.Revision, change.Time.Format(time.DateOnly), change.Author, change.Action, first.Name, first.Change, first.Details))
	}
	assert.Equal(s.t, []string{
		`6 2027-01-02 anonymous, delete rule: deleted removed []`,
		`5 2027-01-02 anonymous, apply: lowered changed ["burst: default -> 10"]`,
		`4 2027-01-02 anonymous, set override: permits changed ["override \"acme\": none -> concurrency 9, until 2199-01-01T00:00:00Z"]`,
		`3 2027-01-02 anonymous, set override: slow changed ["override \"acme\": none -> 500/year"]`,
		`2 2027-01-02 anonymous, apply: crowded added ["limit: 100/year" "max_keys: 1"]`,
		`1 2027-01-02 --rules, read the rules file: quota added ["quota: 1000/month" "timezone: Europe/Berlin"]`,
	}, lines)
}

func (s stored) checkUsage() {
	for _, want := range []struct {
		rule, key string
		level     int64
	}{
		{"slow", "untouched", 100},
		{"slow", "spent", 70},
		{"slow", "acme", 300},
		{"slow", "trial-1", 6},
		{"slow", "debtor", -50},
		{"strict", "spent", 60},
		{"optimistic", "spent", 75},
		{"lowered", "spent", 0},
		{"crowded", "first", 90},
		{"crowded", "second", 65},
	} {
		got := s.explain(want.rule, want.key)
		assert.Equal(s.t, want.level, got.Level, "%s %s", want.rule, want.key)
		assert.Equal(s.t, want.key == "second", got.Hashed, "%s %s", want.rule, want.key)
	}
	assert.InDelta(s.t, (6 * 24 * time.Hour).Milliseconds(), s.explain("slow", "paused").PausedMillis, float64(time.Hour.Milliseconds()))
	s.checkQuota()

	// An agent is held to it too, and a strict limit's tokens still take their period to return.
	a := connect(s.t, s.Address)
	defer a.Close()
	decision, err := a.Limiter("strict").AllowN(s.t.Context(), "spent", 61)
	require.NoError(s.t, err)
	assert.False(s.t, decision.Allowed)
	assert.InDelta(s.t, 365*24, decision.RetryAfter.Hours(), 1)
}

func (s stored) checkQuota() {
	turn := time.Date(2027, time.January, 31, 23, 0, 0, 0, time.UTC)
	before := time.Now()
	spent, debtor := s.explain("quota", "spent").Level, s.explain("quota", "debtor").Level
	switch {
	case time.Now().Before(turn):
		assert.EqualValues(s.t, 400, spent)
		assert.EqualValues(s.t, -10_000, debtor)
	case before.After(turn.Add(time.Second)):
		// Each month since may repay one quota of the debt, and no more.
		months := 1 + int64(time.Since(turn)/(28*24*time.Hour))
		assert.EqualValues(s.t, 1000, spent)
		assert.GreaterOrEqual(s.t, debtor, int64(-9000))
		assert.LessOrEqual(s.t, debtor, -10_000+1000*months)
	}
}

// checkRollback returns to before one rule's burst was lowered and another was
// deleted, which must give neither any tokens.
func (s stored) checkRollback() {
	s.call(http.MethodPost, "/v1/rollback?revision=4", "")
	a := connect(s.t, s.Address)
	for deadline := time.Now().Add(patience); a.Rules().Get("deleted") == nil; time.Sleep(poll) {
		require.True(s.t, time.Now().Before(deadline), "the rollback never took effect")
	}
	lowered := s.explain("lowered", "spent")
	assert.EqualValues(s.t, 100, lowered.Limit.Burst)
	assert.EqualValues(s.t, 20, lowered.Level)
	assert.EqualValues(s.t, 30, s.explain("deleted", "spent").Level)
}

func TestDamagedRulesInTheDataDirectoryEndTheLeader(t *testing.T) {
	t.Parallel()
	dir := unpack(t, firstRelease+"data.zip")
	etcd, err := etcdserver.Start(t.Context(), dir, zap.NewNop())
	require.NoError(t, err)
	defer etcd.Close()
	entries, err := etcd.Client().Get(t.Context(), "/ration/rules/log/", clientv3.WithPrefix())
	require.NoError(t, err)
	_, err = etcd.Client().Put(t.Context(), string(entries.Kvs[0].Key), "\xa5\xa5\xa5")
	require.NoError(t, err)
	etcd.Close()

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	config := leader.Config{Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", Prefix: "/ration", DataDir: dir}
	err = config.Serve(ctx, zap.NewNop())
	require.ErrorContains(t, err, "cannot use the data directory "+dir)
	require.ErrorContains(t, err, "Replace it with a backup")
}

func TestDamagedRulesInAnOutsideEtcdAreNamedUntilTheyAreMended(t *testing.T) {
	t.Parallel()
	first := leadertest.Start(t, hourly)
	a := connect(t, first.Address)
	require.Equal(t, 4, spend(t, a, 4))
	require.NoError(t, a.Close())
	first.Stop()
	etcd := first.Etcd.Client()
	chunks, err := etcd.Get(t.Context(), "/ration/rules/data/", clientv3.WithPrefix())
	require.NoError(t, err)
	_, err = etcd.Put(t.Context(), string(chunks.Kvs[0].Key), "\xa5\xa5\xa5")
	require.NoError(t, err)

	second := first.Add()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		status, answer := call(t, second, "/readyz", "")
		assert.Equal(c, http.StatusServiceUnavailable, status)
		assert.Contains(c, answer, "revision 1 of the rules in etcd is damaged")
		assert.Contains(c, answer, "restore etcd from a snapshot, or delete its keys under /ration/rules/")
	}, patience, poll)

	_, err = etcd.Delete(t.Context(), "/ration/rules/", clientv3.WithPrefix())
	require.NoError(t, err)
	require.Equal(t, 6, spend(t, connect(t, second.Address), 20), "the rules file is in force again, and usage is kept")
	status, answer := call(t, second, "/readyz", "")
	require.Equal(t, http.StatusOK, status, answer)
}
