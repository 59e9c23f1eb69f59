package serve

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/access/credential"
)

func listen(t *testing.T, address string, maxConns int) net.Listener {
	t.Helper()
	listener, err := Listen(address, maxConns)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestProbesAreOpenAndMetricsAreNot(t *testing.T) {
	dir := t.TempDir()
	_, err := access.Generate(dir, nil)
	require.NoError(t, err)
	tokens := filepath.Join(dir, "tokens")
	require.NoError(t, os.WriteFile(tokens, []byte("all read 0123456789abcdef\nteam read fedcba9876543210 team."), 0o600))
	guard, err := access.New(access.Flags{TLSCert: filepath.Join(dir, "server.crt"), TLSKey: filepath.Join(dir, "server.key"), Tokens: tokens}, zap.NewNop())
	require.NoError(t, err)

	listener := listen(t, "127.0.0.1:0", 10)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() {
		served <- HTTP(ctx, listener, Mux(guard, NewRegistry(), func() error { return errors.New("no rules yet") }), guard, zap.NewNop())
	}()
	config, err := credential.TLSFiles{CA: filepath.Join(dir, "ca.crt")}.Config()
	require.NoError(t, err)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}}
	for _, c := range []struct {
		path, token string
		status      int
		body        string
	}{
		{"/healthz", "", 200, "ok"},
		{"/readyz", "", 503, "no rules yet"},
		{"/metrics", "", 401, "token"},
		{"/metrics", "fedcba9876543210", 403, "prefixes"},
		{"/metrics", "0123456789abcdef", 200, "ration_build_info"},
	} {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+listener.Addr().String()+c.path, nil)
		require.NoError(t, err)
		request.Header.Set("Authorization", strings.TrimSpace("Bearer "+c.token))
		response, err := client.Do(request)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
		require.Equal(t, c.status, response.StatusCode, c.path)
		require.Contains(t, string(body), c.body)
	}
	client.CloseIdleConnections()
	stop()
	require.NoError(t, <-served)
}

func TestConnectionsPastTheCapAreClosedUntilOneEnds(t *testing.T) {
	listener := listen(t, "127.0.0.1:0", 1)
	accepted := make(chan net.Conn, 2)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			accepted <- conn
		}
	}()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	dial()
	first := <-accepted
	_, err := dial().Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, first.Close())
	dial()
	require.NoError(t, (<-accepted).Close())
}

func TestOnlyADeadSocketIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	old, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	_, err = Listen("unix://"+path, 1)
	require.ErrorContains(t, err, "in use")
	old.SetUnlinkOnClose(false)
	require.NoError(t, old.Close())
	require.NoError(t, listen(t, "unix://"+path, 1).Close())

	require.NoError(t, os.WriteFile(path, []byte("data"), 0o600))
	_, err = Listen("unix://"+path, 1)
	require.Error(t, err)
	require.FileExists(t, path)
}

type wildcard struct{ net.Listener }

func (wildcard) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv6unspecified, Port: 7400} }

func TestAdvertised(t *testing.T) {
	listener := listen(t, "127.0.0.1:0", 1)
	address, err := Advertised(listener, "")
	require.NoError(t, err)
	require.Equal(t, listener.Addr().String(), address)
	for _, advertise := range []string{"", "host", ":7400", "0.0.0.0:7400"} {
		_, err = Advertised(wildcard{}, advertise)
		require.ErrorContains(t, err, "--advertise")
	}
}
