// Package agenttest gives tests agents that end with them.
package agenttest

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
)

// Local returns an agent that enforces rulesYAML alone, until the test ends.
func Local(tb testing.TB, rulesYAML string) *agent.Agent {
	tb.Helper()
	local, err := agent.Local(rulesYAML)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, local.Close()) })
	return local
}

// NotReady returns an agent whose leader never answers.
func NotReady(tb testing.TB) *agent.Agent {
	tb.Helper()
	return connect(tb, Listen(tb).Addr().String())
}

// Connect returns an agent of the server at address, once it has the rules.
func Connect(tb testing.TB, address string, options ...agent.Option) *agent.Agent {
	tb.Helper()
	connected := connect(tb, address, options...)
	select {
	case <-connected.Ready():
	case <-time.After(time.Minute):
		require.FailNow(tb, "no rules arrived from "+address)
	}
	return connected
}

func connect(tb testing.TB, address string, options ...agent.Option) *agent.Agent {
	tb.Helper()
	started, err := agent.Connect(tb.Context(), address, options...)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, started.Close()) })
	return started
}

// Listen opens a free loopback port until the test ends.
func Listen(tb testing.TB) net.Listener {
	tb.Helper()
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = listener.Close() }) // a server may have closed it
	return listener
}
