package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ration-limiter/ration/client"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/leader"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

// proxied counts the requests that reach HTTPS_PROXY, which refuses them.
var proxied atomic.Int64

// TestMain sets the proxy, because a process reads its variables only once.
func TestMain(m *testing.M) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		proxied.Add(1)
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()
	if err := errors.Join(os.Setenv("HTTPS_PROXY", proxy.URL), os.Unsetenv("NO_PROXY"), os.Unsetenv("no_proxy")); err != nil {
		panic(err)
	}
	m.Run()
}

// remote spells a loopback address in a way that Go does not exempt from the proxy.
func remote(address string) string { return strings.Replace(address, "127.0.0.1", "LOCALHOST", 1) }

func TestStreamsIgnoreTheProxyOfTheEnvironment(t *testing.T) {
	proxied.Store(0)
	replica := leadertest.Start(t, "rules: [{name: api, limit: 10/hour}]", func(c *leader.Config) { c.Etcd[0] = remote(c.Etcd[0]) })
	host := daemontest.Start(t, daemon.Config{Agent: agenttest.Connect(t, remote(replica.Address))})
	c, err := client.Connect(t.Context(), remote(host.GRPC), client.WithTimeout(20*time.Second))
	require.NoError(t, err)
	defer c.Close()
	decision, err := c.Limiter("api").Allow(t.Context(), "key")
	require.NoError(t, err)
	require.True(t, decision.Allowed)
	require.Zero(t, proxied.Load())

	// The program's other uses of gRPC still go to the proxy.
	other, err := grpc.NewClient("passthrough:///"+remote(host.GRPC), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer other.Close()
	_, err = healthv1.NewHealthClient(other).Check(t.Context(), &healthv1.HealthCheckRequest{})
	require.Error(t, err)
	require.Positive(t, proxied.Load())
}
