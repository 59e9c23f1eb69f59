package ration_test

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/client"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
	"github.com/ration-limiter/ration/middleware"
)

const (
	rightToken = "the-token-of-the-team"
	tokens     = "team use " + rightToken + "\nviewer read the-token-of-the-viewer"
)

// secured is a daemon with TLS and tokens.
type secured struct{ address, ca, tokenFile string }

func certificates(t *testing.T) (dir string) {
	t.Helper()
	dir = t.TempDir()
	_, err := access.Generate(dir, nil)
	require.NoError(t, err)
	return dir
}

func startSecured(t *testing.T, rulesYAML string) secured {
	t.Helper()
	dir := certificates(t)
	guard, tokenFile := daemontest.Guard(t, access.Flags{TLSCert: filepath.Join(dir, "server.crt"), TLSKey: filepath.Join(dir, "server.key")}, tokens)
	d := daemontest.Start(t, daemon.Config{Agent: agenttest.Local(t, rulesYAML), Guard: guard})
	return secured{address: d.GRPC, ca: filepath.Join(dir, "ca.crt"), tokenFile: tokenFile}
}

func connect(t *testing.T, address string, options ...agent.Option) *agent.Agent {
	t.Helper()
	a, err := agent.Connect(t.Context(), address, options...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.Close()) })
	return a
}

// requireForbidden waits for the rejection to arrive, and then tries each kind of call.
func requireForbidden(t *testing.T, limits ration.Limits) {
	t.Helper()
	api := limits.For("api")
	require.Eventually(t, func() bool {
		_, err := api.Allow(t.Context(), "")
		return errors.Is(err, ration.ErrForbidden)
	}, patience, 10*time.Millisecond)

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.ErrorIs(t, api.Wait(ctx, ""), ration.ErrForbidden)
	_, err := limits.AllowAll(ctx, ration.Check{Rule: "api", Cost: 1})
	require.ErrorIs(t, err, ration.ErrForbidden)
	answer := serve(&middleware.HTTP{Limiter: api}, func() { t.Error("a request was admitted") })
	assert.Equal(t, http.StatusInternalServerError, answer.Code)
}

func TestWrongCredentialsAreAnErrorAndNeverAnAdmission(t *testing.T) {
	server := startSecured(t, testRules)
	plain := daemontest.Start(t, daemon.Config{Agent: agenttest.Local(t, testRules)})
	for name, c := range map[string]struct{ address, ca, token string }{
		"no token":             {server.address, server.ca, ""},
		"unknown token":        {server.address, server.ca, "the-token-of-a-stranger"},
		"another role":         {server.address, server.ca, "the-token-of-the-viewer"},
		"another CA":           {server.address, filepath.Join(certificates(t), "ca.crt"), rightToken},
		"a server without TLS": {plain.GRPC, server.ca, rightToken},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("RATION_CA_FILE", c.ca)
			t.Setenv("RATION_TOKEN", c.token)
			requireForbidden(t, connect(t, c.address))
			requireForbidden(t, dial(t, c.address, client.WithOutage(client.Allow)))
		})
	}
}

func TestARevokedTokenIsAnErrorBelowADaemonTooUntilItIsRestored(t *testing.T) {
	server := startSecured(t, "rules: [{name: api, limit: 10/day, on_outage: allow}]")
	host := agenttest.Connect(t, server.address, agent.WithTLSFiles(server.ca, "", "", ""), agent.WithToken(rightToken))
	address := daemontest.Start(t, daemon.Config{Agent: host}).GRPC
	callers := []ration.Limits{host, agenttest.Connect(t, address), dial(t, address)}

	require.NoError(t, os.WriteFile(server.tokenFile, []byte("team use the-next-token-of-the-team"), 0o600))
	callers = append(callers, connect(t, address))
	for _, limits := range callers {
		requireForbidden(t, limits)
	}

	require.NoError(t, os.WriteFile(server.tokenFile, []byte(tokens), 0o600))
	for _, limits := range callers {
		require.Eventually(t, func() bool {
			level, err := limits.For("api").Peek(t.Context(), "")
			return err == nil && !level.Outage
		}, patience, 10*time.Millisecond)
	}
}

func TestHavingNoRulesIsLoggedByDefault(t *testing.T) {
	silent := agenttest.Listen(t).Addr().String()
	for name, limits := range map[string]ration.Limits{"agent": connect(t, silent), "client": dial(t, silent)} {
		var logged strings.Builder
		log.SetOutput(&logged)
		guard := &middleware.HTTP{Limiter: limits.For("api")}
		for range 3 {
			serve(guard, func() {})
		}
		log.SetOutput(os.Stderr)
		assert.EqualValues(t, 3, guard.Unchecked(), name)
		assert.Equal(t, 1, strings.Count(logged.String(), "no limit is enforced"), name)
	}
}
