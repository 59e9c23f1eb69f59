package main

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/client"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

// run serves on Unix sockets in dir, unless args say otherwise.
func run(ctx context.Context, dir string, args ...string) error {
	var command flags
	sockets := []string{"--listen", "unix://" + filepath.Join(dir, "g"), "--http", "unix://" + filepath.Join(dir, "h"), "--leader", "unix://" + filepath.Join(dir, "l")}
	if _, err := kong.Must(&command).Parse(append(sockets, args...)); err != nil {
		return err
	}
	return command.Serve(ctx, zap.NewNop())
}

func TestTheLibraryAndTheClientShareTheDaemon(t *testing.T) {
	leader, dir := leadertest.Start(t, "rules: [{name: plan, limit: 10/day}]"), t.TempDir()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, dir, "--leader", leader.Address, "--linger", "0s") }()

	t.Setenv("RATION_ADDRESS", "unix://"+filepath.Join(dir, "g"))
	thin, err := client.Connect(ctx, "")
	require.NoError(t, err)
	defer thin.Close()
	library := agenttest.Connect(t, "")
	require.NoError(t, thin.Limiter("plan").WaitN(ctx, "acme", 6))
	require.NoError(t, library.Limiter("plan").WaitN(ctx, "acme", 4))
	require.ErrorIs(t, thin.Limiter("plan").Wait(ctx, "acme"), agent.ErrShed)

	stop()
	require.NoError(t, <-ended)
}

func TestBadFlagsAreNamed(t *testing.T) {
	taken := agenttest.Listen(t).Addr().String()
	for named, args := range map[string][]string{
		"--insecure":    {"--http", "0.0.0.0:0"},
		"--listen":      {"--listen", taken},
		"--max-waiters": {"--max-waiters", "0"},
		"missing.crt":   {"--ca-file", "missing.crt"},
		"http://leader": {"--leader", "http://leader"},
	} {
		ctx, stop := context.WithTimeout(t.Context(), 5*time.Second)
		assert.ErrorContains(t, run(ctx, t.TempDir(), args...), named)
		stop()
	}
}
