package daemon_test

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/serve"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

func (d door) awaitHealth(want healthv1.HealthCheckResponse_ServingStatus) {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), 10*time.Second)
	defer cancel()
	changes, err := healthv1.NewHealthClient(d.Dial(d.t)).Watch(ctx, &healthv1.HealthCheckRequest{})
	require.NoError(d.t, err)
	for {
		health, err := changes.Recv()
		require.NoError(d.t, err)
		if health.GetStatus() == want {
			return
		}
	}
}

func TestWithoutRulesTheDaemonIsAliveButNotReady(t *testing.T) {
	d := start(t, daemon.Config{Agent: agenttest.NotReady(t)})
	assert.Equal(t, 200, d.send(http.MethodGet, "/healthz", "").status)
	assert.Equal(t, 503, d.send(http.MethodGet, "/readyz", "").status)
	d.awaitHealth(healthv1.HealthCheckResponse_NOT_SERVING)
	d.expect(503, "check", `{"rule": "api"}`)
	d.expect(503, "wait", `{"rule": "api", "timeout_ms": 10}`)
	assert.Equal(t, 200, d.forward("rule=api", "192.0.2.1").status)
	d.awaitMetric("ration_daemon_forward_auth_unchecked_total 1")
}

func TestAStoppingDaemonServesForAMomentAndThenEndsItsWaits(t *testing.T) {
	d := start(t, daemon.Config{Linger: 2 * time.Second})
	d.awaitHealth(healthv1.HealthCheckResponse_SERVING)
	assert.Equal(t, 200, d.send(http.MethodGet, "/readyz", "").status)
	d.expect(200, "acquire", `{"rule": "pool"}`)
	var waiter sync.WaitGroup
	defer waiter.Wait()
	waiter.Go(func() {
		assert.Contains(t, d.post("acquire", `{"rule": "pool", "timeout_ms": 60000}`).fields.Error, "stopping")
	})
	d.awaitMetric("ration_daemon_waiters 1")

	d.Signal()
	assert.Equal(t, 503, d.send(http.MethodGet, "/readyz", "").status)
	d.expect(200, "check", `{"rule": "api"}`)
	d.awaitHealth(healthv1.HealthCheckResponse_NOT_SERVING)
}

func TestHTTPOverAUnixSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener, err := serve.Listen("unix://"+path, 10)
	require.NoError(t, err)
	d := start(t, daemon.Config{HTTP: listener})
	d.HTTP = "ration"
	d.client.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}}
	d.expect(200, "check", `{"rule": "api"}`)
}
