package access

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/ration-limiter/ration/internal/access/credential"
)

const secret = "0123456789abcdef"

func get(handler http.Handler, token string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	handler.ServeHTTP(response, request)
	return response
}

func whoami(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, From(r.Context()).Name) }

func TestEveryRoleAgainstEveryNeed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tokens")
	text := fmt.Sprintf("\uFEFF# team\r\napp use u%[1]s\r\n\r\nviewer\tREAD r%[1]s # note\r\nops admin a%[1]s\r\n", secret)
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
	guard, err := New(Flags{Tokens: file}, zap.NewNop())
	require.NoError(t, err)
	for token, want := range map[string][4]int{
		"":           {200, 401, 401, 401},
		"x" + secret: {200, 401, 401, 401},
		"u" + secret: {200, 200, 403, 403},
		"r" + secret: {200, 403, 200, 403},
		"a" + secret: {200, 200, 200, 200},
	} {
		for need := Public; need <= Admin; need++ {
			require.Equal(t, want[need], get(guard.HTTP(need, http.HandlerFunc(whoami)), token).Code, "%q needing %s", token, need)
		}
	}
}

func TestPrefixesConfine(t *testing.T) {
	table, err := parseTokens("team admin " + secret + " shop. pay.")
	require.NoError(t, err)
	id, _ := table.lookup("bearer " + secret)
	require.True(t, id.Sees("pay.api"))
	require.False(t, id.Sees("payroll"))
	require.False(t, Identity{}.Sees("pay.api"))
}

func TestABadTokenFileNamesTheLineAndQuotesNothing(t *testing.T) {
	for text, cause := range map[string]string{
		"# nobody":                              "no tokens",
		secret:                                  "line 1: expected",
		"\nops " + secret + " admin":            "line 2: the second word",
		"ops admin short":                       "at least 16",
		"ops admin " + secret + " team-*":       "no * or comma",
		strings.Repeat("a use "+secret+"\n", 2): "line 2: the same token",
	} {
		_, err := parseTokens(text)
		require.ErrorContains(t, err, cause)
		require.NotContains(t, err.Error(), secret)
	}
}

func TestTokensRotateAndABadFileKeepsTheLastGoodOnes(t *testing.T) {
	file := filepath.Join(t.TempDir(), "tokens")
	synctest.Test(t, func(t *testing.T) {
		save := func(text string) {
			require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
			time.Sleep(time.Second)
		}
		save("old use o" + secret)
		core, logs := observer.New(zap.DebugLevel)
		guard, err := New(Flags{Tokens: file}, zap.New(core))
		require.NoError(t, err)
		handler := guard.HTTP(Use, http.HandlerFunc(whoami))

		save("new use n" + secret)
		require.Equal(t, http.StatusUnauthorized, get(handler, "o"+secret).Code)
		for range 2 {
			save("broken " + secret)
			require.Equal(t, "new", get(handler, "n"+secret).Body.String())
		}
		require.Equal(t, 1, logs.Len())
		require.NotContains(t, fmt.Sprint(logs.All()[0].ContextMap()), secret)
	})
}

func generated(t *testing.T) (file func(name string) string) {
	dir := t.TempDir()
	_, err := Generate(dir, []string{"ration.example"})
	require.NoError(t, err)
	return func(name string) string { return filepath.Join(dir, name) }
}

func TestOffLoopbackNeedsTLSAndTokensOrInsecure(t *testing.T) {
	file := generated(t)
	tlsOnly := Flags{TLSCert: file("server.crt"), TLSKey: file("server.key")}
	both := tlsOnly
	both.Tokens = file("tokens")
	starts := func(flags Flags, address string) bool {
		_, err := New(flags, zap.NewNop(), "127.0.0.1:1", address)
		return err == nil
	}
	for _, address := range []string{"localhost:1", "[::1]:1", "127.0.0.2:1", "unix:///run/ration.sock"} {
		require.True(t, starts(Flags{}, address), address)
	}
	for _, address := range []string{":1", "0.0.0.0:1", "[::]:1", "192.0.2.1:1", "localhost.example:1"} {
		require.False(t, starts(Flags{}, address), address)
		require.False(t, starts(tlsOnly, address), address)
		require.False(t, starts(Flags{Tokens: both.Tokens}, address), address)
		require.True(t, starts(both, address), address)
		require.True(t, starts(Flags{Insecure: true}, address), address)
	}
}

func TestAnotherSiteCannotDriveAnOpenServer(t *testing.T) {
	handler := Open().SameSite(http.HandlerFunc(whoami))
	for _, c := range []struct {
		method, host, header, value string
		want                        int
	}{
		{"POST", "127.0.0.1:7401", "Accept", "*/*", 200},
		{"POST", "localhost:7401", "Sec-Fetch-Site", "same-origin", 200},
		{"GET", "[::1]:7401", "Sec-Fetch-Site", "none", 200},
		{"POST", "localhost:7401", "Sec-Fetch-Site", "cross-site", 403},
		{"POST", "localhost:7401", "Origin", "http://localhost:3000", 403},
		{"GET", "rebound.example:7401", "Sec-Fetch-Site", "same-origin", 403},
	} {
		request, response := httptest.NewRequest(c.method, "http://"+c.host, nil), httptest.NewRecorder()
		request.Header.Set(c.header, c.value)
		handler.ServeHTTP(response, request)
		require.Equal(t, c.want, response.Code, "%+v", c)
	}
}

type clientFiles struct {
	Files     credential.TLSFiles
	TokenFile string
}

func TestGRPCWithGeneratedCredentialsAndTheirRotation(t *testing.T) {
	file, other := generated(t), generated(t)
	guard, err := New(Flags{
		TLSCert: file("server.crt"), TLSKey: file("server.key"), TLSClientCA: file("ca.crt"), Tokens: file("tokens"),
	}, zap.NewNop())
	require.NoError(t, err)
	server := grpc.NewServer(guard.GRPCOptions(func(string) Role { return Use })...)
	healthpb.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	options := func(change func(*clientFiles)) []grpc.DialOption {
		settings := clientFiles{
			Files:     credential.TLSFiles{CA: file("ca.crt"), Cert: file("client.crt"), Key: file("client.key"), ServerName: "ration.example"},
			TokenFile: file("use.token"),
		}
		change(&settings)
		transport, err := settings.Files.Transport()
		require.NoError(t, err)
		token, err := credential.NewToken("", settings.TokenFile)
		require.NoError(t, err)
		return []grpc.DialOption{grpc.WithTransportCredentials(transport), grpc.WithPerRPCCredentials(token)}
	}
	call := func(options []grpc.DialOption) codes.Code {
		conn, err := grpc.NewClient(listener.Addr().String(), options...)
		require.NoError(t, err)
		defer conn.Close()
		_, err = healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		return status.Code(err)
	}
	good := options(func(*clientFiles) {})
	require.Equal(t, codes.OK, call(good))
	require.Equal(t, codes.PermissionDenied, call(options(func(s *clientFiles) { s.TokenFile = file("read.token") })))
	require.Equal(t, codes.Unauthenticated, call(options(func(s *clientFiles) { s.TokenFile = "" })))
	require.Equal(t, codes.Unauthenticated, call(options(func(s *clientFiles) { s.Files.Cert, s.Files.Key = "", "" })))
	require.Equal(t, codes.Unavailable, call(options(func(s *clientFiles) { s.Files.ServerName = "other.example" })))
	require.Equal(t, codes.Unavailable, call(options(func(s *clientFiles) { s.Files.CA = other("ca.crt") })))

	for _, name := range []string{"ca.crt", "server.crt", "server.key", "client.crt", "client.key"} {
		require.NoError(t, os.Rename(other(name), file(name)))
	}
	fresh := options(func(*clientFiles) {})
	require.Eventually(t, func() bool { return call(fresh) == codes.OK && call(good) == codes.OK }, 10*time.Second, 50*time.Millisecond)
}

func TestGenerateOverwritesNothing(t *testing.T) {
	file := generated(t)
	_, err := Generate(file(""), nil)
	require.ErrorContains(t, err, "already exists")
	_, err = Generate(t.TempDir(), []string{"ration:7400"})
	require.ErrorContains(t, err, "no port")
}
