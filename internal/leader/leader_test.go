package leader_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/leader"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

// call makes a GET, or a POST if there is a body.
func call(t *testing.T, r *leadertest.Replica, path, body string) (status int, answer string) {
	t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(t.Context(), method, r.URL+path, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := r.Client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func TestAnEditKeepsUsageAndABadFileKeepsTheRules(t *testing.T) {
	t.Parallel()
	r := leadertest.Start(t, hourly)
	a := connect(t, r.Address)
	require.Equal(t, 4, spend(t, a, 4))

	r.SetRules(strings.Replace(hourly, "10/hour", "7/hour", 1))
	require.Eventually(t, func() bool { return a.Rules().Get("api").Limit.Burst == 7 }, patience, poll)
	r.SetRules("rules: [{name: api, limit: often}]")
	r.AwaitMetric("ration_leader_rules_file_error", 1)
	require.Equal(t, 3, spend(t, a, 20))

	r.SetRules(hourly)
	r.AwaitMetric("ration_leader_rules_file_error", 0)
}

func TestAReplicaIsReadyOnceItHasRulesAndStaysSo(t *testing.T) {
	t.Parallel()
	first := leadertest.Start(t, hourly)
	first.Etcd.Stop()
	standby := first.Add()
	check := func(r *leadertest.Replica, path string) int { status, _ := call(t, r, path, ""); return status }
	require.Equal(t, http.StatusOK, check(standby, "/healthz"))
	require.Equal(t, http.StatusServiceUnavailable, check(standby, "/readyz"))
	require.Equal(t, http.StatusOK, check(first, "/readyz"))
	first.Etcd.Restart()
	require.Eventually(t, func() bool { return check(standby, "/readyz") == http.StatusOK }, patience, poll)
}

func TestASilentConnectionIsClosedByAStop(t *testing.T) {
	t.Parallel()
	r := leadertest.Start(t, hourly)
	silent, err := net.Dial("tcp", r.Address)
	require.NoError(t, err)
	defer silent.Close()
	require.NoError(t, silent.SetDeadline(time.Now().Add(10*time.Second)))
	_, err = silent.Read(make([]byte, 1))
	require.NoError(t, err)

	r.Stop()
	_, err = io.ReadAll(silent)
	require.NoError(t, err)
}

func TestMetricsNameRulesAndNoKeys(t *testing.T) {
	t.Parallel()
	r := leadertest.Start(t, hourly)
	a := connect(t, r.Address)
	for i := range 50 {
		_, err := a.Limiter("api").Allow(t.Context(), fmt.Sprint("tenant-", i))
		require.NoError(t, err)
	}
	r.AwaitMetric(`ration_leader_tokens_total{outcome="admitted",rule="api"}`, 50)
	_, page := call(t, r, "/metrics", "")
	require.NotContains(t, page, "tenant-")
}

type bearer struct {
	token string
	next  http.RoundTripper
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.token)
	return b.next.RoundTrip(r)
}

func TestEveryLinkIsSecured(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, err := access.Generate(dir, []string{"ration.example"})
	require.NoError(t, err)
	file := func(name string) string { return filepath.Join(dir, name) }
	etcd := etcdtest.Start(t, func(c *embed.Config) {
		c.ListenClientUrls[0].Scheme = "https"
		c.ClientTLSInfo = transport.TLSInfo{CertFile: file("server.crt"), KeyFile: file("server.key"), TrustedCAFile: file("ca.crt"), ClientCertAuth: true}
	})
	files := credential.TLSFiles{CA: file("ca.crt"), Cert: file("client.crt"), Key: file("client.key"), ServerName: "ration.example"}
	config, err := files.Config()
	require.NoError(t, err)
	token, err := os.ReadFile(file("admin.token"))
	require.NoError(t, err)

	cluster := leadertest.NewCluster(t, hourly)
	add := func() *leadertest.Replica {
		r := cluster.Add(func(c *leader.Config) {
			c.Etcd, c.EtcdCA, c.EtcdCert, c.EtcdKey = []string{etcd.Endpoint()}, files.CA, files.Cert, files.Key
			c.Access = access.Flags{TLSCert: file("server.crt"), TLSKey: file("server.key"), TLSClientCA: files.CA, Tokens: file("tokens")}
			c.CAFile, c.ServerName = files.CA, files.ServerName
		})
		r.Client.Transport = bearer{strings.TrimSpace(string(token)), &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		return r
	}
	add().AwaitLeading()
	standby := add()
	standby.AwaitMetric("ration_leader_replicas", 2)

	status, answer := call(t, standby, "/v1/check", `{"rule": "api", "key": "key", "cost": 4}`)
	require.Equal(t, http.StatusOK, status, answer)
	require.Contains(t, answer, `"remaining":6`)
	a := connect(t, standby.Address, agent.WithTLSFiles(files.CA, files.Cert, files.Key, files.ServerName), agent.WithTokenFile(file("use.token")))
	require.Equal(t, 6, spend(t, a, 20))
}

func TestBadFlagsNameTheirCause(t *testing.T) {
	t.Parallel()
	for cause, change := range map[string]func(*leader.Config){
		"--insecure":   func(c *leader.Config) { c.HTTP = ":0" },
		"--listen":     func(c *leader.Config) { c.Listen = "127.0.0.1:99999" },
		"--advertise":  func(c *leader.Config) { c.Advertise = "no-port" },
		"--prefix":     func(c *leader.Config) { c.Prefix = "/" },
		"need --etcd":  func(c *leader.Config) { c.EtcdCA = "ca.crt" },
		"missing.yaml": func(c *leader.Config) { c.Rules = filepath.Join(c.DataDir, "missing.yaml") },
	} {
		config := leader.Config{Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", Prefix: "/ration", DataDir: t.TempDir()}
		change(&config)
		require.ErrorContains(t, config.Serve(t.Context(), zap.NewNop()), cause)
	}
}
