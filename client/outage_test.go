package client_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/client"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/serve"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
)

func TestOutagePolicies(t *testing.T) {
	for name, address := range map[string]string{
		"no daemon": "unix://" + filepath.Join(t.TempDir(), "s"),
		"no rules":  startDaemon(t, daemon.Config{Agent: agenttest.NotReady(t)}).GRPC,
	} {
		t.Run(name, func(t *testing.T) {
			under := func(policy client.Outage) *client.Limiter {
				return dialOnly(t, address, client.WithOutage(policy)).Limiter("api")
			}
			fail, allow, deny := under(client.Fail), under(client.Allow), under(client.Deny)

			_, err := fail.Allow(t.Context(), "")
			require.ErrorIs(t, err, agent.ErrNotReady)

			decision, err := allow.Allow(t.Context(), "")
			require.NoError(t, err)
			assert.Equal(t, agent.Decision{Allowed: true, Outage: true, Rule: "api"}, decision)
			require.NoError(t, allow.Wait(t.Context(), ""))
			require.ErrorIs(t, allow.Charge(t.Context(), "", 1), agent.ErrNotReady)

			permit, err := deny.TryAcquire(t.Context(), "")
			require.NoError(t, err)
			assert.False(t, permit.Allowed)
			assert.True(t, permit.Outage)
			soon, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, deny.Wait(soon, ""), context.DeadlineExceeded)
		})
	}
}

func TestAWaitOutlivesItsDaemon(t *testing.T) {
	address := "unix://" + filepath.Join(t.TempDir(), "s")
	startAt := func() *daemontest.Daemon {
		listener, err := serve.Listen(address, 10)
		require.NoError(t, err)
		return startDaemon(t, daemon.Config{GRPC: listener})
	}
	first := startAt()
	c := connect(t, address)
	require.NoError(t, c.Limiter("api").WaitN(t.Context(), "", 10))
	waited := make(chan error)
	go func() { waited <- c.Limiter("api").Wait(t.Context(), "") }()

	first.Stop()
	_, err := c.Limiter("huge").Allow(t.Context(), "")
	require.ErrorIs(t, err, client.ErrUnavailable)
	startAt()
	require.NoError(t, <-waited)
	awaitDaemon(t, c)
}

func TestASilentDaemonCountsAsGoneUntilItAnswers(t *testing.T) {
	network := etcdtest.NewProxy(t, startDaemon(t, daemon.Config{}).GRPC)
	c := connect(t, network.Addr(), client.WithTimeout(500*time.Millisecond))
	network.BlackHole()
	_, err := c.Limiter("huge").Allow(t.Context(), "")
	require.ErrorIs(t, err, client.ErrUnavailable)
	network.Heal()
	awaitDaemon(t, c)
}

func TestTheEnvironmentSecuresTheClientAndARevokedTokenIsNoOutage(t *testing.T) {
	dir := t.TempDir()
	_, err := access.Generate(dir, nil)
	require.NoError(t, err)
	guard, tokenFile := daemontest.Guard(t, access.Flags{TLSCert: filepath.Join(dir, "server.crt"), TLSKey: filepath.Join(dir, "server.key")},
		"team use token-of-the-team hu")
	t.Setenv("RATION_ADDRESS", startDaemon(t, daemon.Config{Guard: guard}).GRPC)
	t.Setenv("RATION_CA_FILE", filepath.Join(dir, "ca.crt"))
	t.Setenv("RATION_TOKEN", "token-of-the-team")
	c := connect(t, "", client.WithOutage(client.Allow))

	_, err = c.Limiter("api").Allow(t.Context(), "")
	require.ErrorIs(t, err, client.ErrForbidden)

	require.NoError(t, os.WriteFile(tokenFile, []byte("team use the-next-token-of-the-team hu"), 0o600))
	require.Eventually(t, func() bool {
		_, err := c.Limiter("huge").Allow(t.Context(), "")
		return errors.Is(err, client.ErrForbidden)
	}, patience, 10*time.Millisecond)
	connect(t, "", client.WithToken("the-next-token-of-the-team"))
}
