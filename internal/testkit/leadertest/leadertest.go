// Package leadertest runs real replicas of the leader inside a test, on free
// loopback ports.
package leadertest

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/leader"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
)

const patience = 20 * time.Second

// Cluster is an etcd and a rules file, which its replicas share.
type Cluster struct {
	Etcd *etcdtest.Server
	// RulesFile is the path given as --rules.
	RulesFile string

	t testing.TB
}

// NewCluster starts an etcd, and no replica yet.
func NewCluster(t testing.TB, rulesYAML string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, Etcd: etcdtest.Start(t), RulesFile: filepath.Join(t.TempDir(), "rules.yaml")}
	c.SetRules(rulesYAML)
	return c
}

// Start runs one replica on a cluster of its own, and returns once it leads.
func Start(t testing.TB, rulesYAML string, options ...Option) *Replica {
	t.Helper()
	r := NewCluster(t, rulesYAML).Add(options...)
	r.AwaitLeading()
	return r
}

// SetRules replaces the rules file, as an editor would.
func (c *Cluster) SetRules(rulesYAML string) {
	c.t.Helper()
	require.NoError(c.t, os.WriteFile(c.RulesFile+".new", []byte(rulesYAML), 0o600))
	require.NoError(c.t, os.Rename(c.RulesFile+".new", c.RulesFile))
}

// Option changes a replica's flags.
type Option func(*leader.Config)

// Replica is one running replica. It ends with the test.
type Replica struct {
	*Cluster
	// Address is for agents, and URL for HTTP.
	Address, URL string
	// EtcdLink is this replica's way to etcd.
	EtcdLink *etcdtest.Proxy
	// Client is what Metric uses. A test that turns on TLS or tokens replaces it.
	Client *http.Client

	agents *killableListener
	cancel context.CancelFunc
	wait   func() error
}

// Add starts a replica. It does not wait for it.
func (c *Cluster) Add(options ...Option) *Replica {
	c.t.Helper()
	r := &Replica{Cluster: c, EtcdLink: etcdtest.NewProxy(c.t, c.Etcd.Endpoint())}
	r.Client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	config := leader.Config{
		Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", Rules: c.RulesFile,
		Prefix: "/ration", Etcd: []string{r.EtcdLink.Addr()}, EtcdCompaction: time.Minute,
	}
	for _, option := range options {
		option(&config)
	}
	agents, err := net.Listen("tcp", config.Listen)
	require.NoError(c.t, err)
	web, err := net.Listen("tcp", config.HTTP)
	require.NoError(c.t, err)
	r.agents, r.Address, r.URL = &killableListener{Listener: agents}, agents.Addr().String(), "http://"+web.Addr().String()
	if config.Access.TLSCert != "" {
		r.URL = "https://" + web.Addr().String()
	}
	log := zaptest.NewLogger(c.t, zaptest.Level(zap.InfoLevel)).Named(r.Address)
	guard, err := access.New(config.Access, log, config.Listen, config.HTTP)
	require.NoError(c.t, err)

	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- config.ServeOn(ctx, leader.Listeners{Agents: r.agents, HTTP: web}, guard, log) }()
	r.cancel, r.wait = cancel, sync.OnceValue(func() error { return <-ended })
	c.t.Cleanup(func() {
		r.EtcdLink.Heal()
		cancel()
		if err := r.wait(); err != nil {
			c.t.Logf("%s ended with: %v", r.Address, err)
		}
		_, _ = agents.Close(), web.Close()
	})
	return r
}

// Stop does what SIGTERM does, and returns once the replica has ended.
func (r *Replica) Stop() {
	r.t.Helper()
	r.cancel()
	require.NoError(r.t, r.wait())
}

// Kill looks like SIGKILL from outside: the replica's connections close, and it
// neither stores nor resigns.
func (r *Replica) Kill() {
	r.EtcdLink.Cut()
	r.agents.kill()
}

// Metric returns the sample that /metrics gives for a name with its labels,
// or -1 if it gives none.
func (r *Replica) Metric(sample string) float64 {
	response, err := r.Client.Get(r.URL + "/metrics")
	if err != nil {
		return -1
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body) // a short page gives -1
	for line := range strings.Lines(string(page)) {
		if text, ok := strings.CutPrefix(line, sample+" "); ok {
			if value, err := strconv.ParseFloat(strings.TrimSpace(text), 64); err == nil {
				return value
			}
		}
	}
	return -1
}

// AwaitMetric waits until a sample has the given value.
func (r *Replica) AwaitMetric(sample string, value float64) {
	r.t.Helper()
	require.Eventually(r.t, func() bool { return r.Metric(sample) == value }, patience, 10*time.Millisecond, "%s is not %v", sample, value)
}

// AwaitLeading waits until the replica serves agents.
func (r *Replica) AwaitLeading() {
	r.t.Helper()
	r.AwaitMetric("ration_leader_leading", 1)
}

type killableListener struct {
	net.Listener
	mu     sync.Mutex
	conns  []net.Conn
	killed bool
}

func (l *killableListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns = append(l.conns, conn); l.killed {
		_ = conn.Close()
	}
	return conn, nil
}

func (l *killableListener) kill() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.killed = true
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	_ = l.Close()
}
