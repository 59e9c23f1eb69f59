package credential

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

func TestATokenFileRotatesAndSurvivesABadVersion(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	synctest.Test(t, func(t *testing.T) {
		save := func(text string) {
			require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
			time.Sleep(recheckEvery)
		}
		save("\uFEFFfirst\r\n")
		token, err := NewToken("", file)
		require.NoError(t, err)
		require.Equal(t, "first", token.Value())
		save("second")
		require.Equal(t, "second", token.Value())
		save("")
		require.Equal(t, "second", token.Value())
	})
}

func TestATokenGoesOnlyToAVerifiedServerOrThisHost(t *testing.T) {
	token, err := NewToken("secret", "")
	require.NoError(t, err)
	remote := &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}
	verified := credentials.TLSInfo{State: tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{}}}}
	for name, c := range map[string]struct {
		server peer.Peer
		sent   bool
	}{
		"loopback":         {peer.Peer{Addr: &net.TCPAddr{IP: net.IPv6loopback}}, true},
		"unix socket":      {peer.Peer{Addr: &net.UnixAddr{}}, true},
		"verified":         {peer.Peer{Addr: remote, AuthInfo: verified}, true},
		"remote plaintext": {peer.Peer{Addr: remote}, false},
		"unverified TLS":   {peer.Peer{Addr: remote, AuthInfo: credentials.TLSInfo{}}, false},
	} {
		headers, err := token.GetRequestMetadata(peer.NewContext(t.Context(), &c.server))
		require.Equal(t, c.sent, err == nil, name)
		require.Equal(t, c.sent, headers["authorization"] == "Bearer secret", name)
	}
}

func TestBadSettingsNameTheirCause(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "empty")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for cause, token := range map[string][2]string{
		"not both":           {"a", empty},
		"must hold one word": {"", empty},
		"must be one word":   {"two words", ""},
	} {
		_, err := NewToken(token[0], token[1])
		require.ErrorContains(t, err, cause)
	}
	for cause, files := range map[string]TLSFiles{
		"no PEM certificate": {CA: empty},
		"given together":     {Cert: empty},
		"no such file":       {CA: empty + ".missing"},
	} {
		_, err := files.Transport()
		require.ErrorContains(t, err, cause)
	}
}
