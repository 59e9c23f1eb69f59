// Package daemontest runs a daemon inside a test.
package daemontest

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/base/dial"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
)

// Daemon is a running daemon.
type Daemon struct {
	// GRPC and HTTP are its addresses.
	GRPC, HTTP string
	// Signal does what SIGTERM would. Stop also waits for the end.
	Signal, Stop func()
}

// Start serves config until the test ends. Only its Agent is required: the
// rest defaults to an open daemon on free loopback ports.
func Start(tb testing.TB, config daemon.Config) *Daemon {
	tb.Helper()
	config.Log = zap.NewNop()
	if config.Guard == nil {
		config.Guard = access.Open()
	}
	if config.GRPC == nil {
		config.GRPC = agenttest.Listen(tb)
	}
	if config.HTTP == nil {
		config.HTTP = agenttest.Listen(tb)
	}
	ctx, signal := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(tb, daemon.Serve(ctx, config)) })
	stop := func() {
		signal()
		serving.Wait()
	}
	tb.Cleanup(stop)
	return &Daemon{GRPC: config.GRPC.Addr().String(), HTTP: config.HTTP.Addr().String(), Signal: signal, Stop: stop}
}

// Dial connects to the daemon's gRPC address, in plaintext unless options differ.
func (d *Daemon) Dial(tb testing.TB, options ...grpc.DialOption) *grpc.ClientConn {
	tb.Helper()
	conn, err := dial.NewClient(d.GRPC, append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, options...)...)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Guard returns a guard with flags and a token file that holds tokens.
func Guard(tb testing.TB, flags access.Flags, tokens string) (guard *access.Guard, tokenFile string) {
	tb.Helper()
	flags.Tokens = filepath.Join(tb.TempDir(), "tokens")
	require.NoError(tb, os.WriteFile(flags.Tokens, []byte(tokens), 0o600))
	guard, err := access.New(flags, zap.NewNop())
	require.NoError(tb, err)
	return guard, flags.Tokens
}
