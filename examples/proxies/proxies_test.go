// Package proxies_test runs the real proxies on the configurations beside it.
package proxies_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
)

// proxy is a command line, and the files that it needs.
type proxy struct {
	command []string
	files   []string
}

var proxies = []proxy{
	{[]string{"nginx", "-p", ".", "-c", "nginx.conf"}, []string{"nginx.conf"}},
	{[]string{"caddy", "run", "--config", "Caddyfile"}, []string{"Caddyfile"}},
	{[]string{"traefik", "--configFile", "traefik.yaml"}, []string{"traefik.yaml", "traefik-routes.yaml"}},
}

func TestProxies(t *testing.T) {
	for _, p := range proxies {
		for name, token := range map[string]string{"open": "", "with a token": "token-of-the-proxy"} {
			t.Run(p.command[0]+" "+name, func(t *testing.T) {
				if _, err := exec.LookPath(p.command[0]); err != nil {
					t.Skipf("%s is not on PATH; install it to test its example", p.command[0])
				}
				t.Parallel()
				testProxy(t, p, token)
			})
		}
	}
}

func testProxy(t *testing.T, p proxy, token string) {
	rules, err := os.ReadFile("rules.yaml")
	require.NoError(t, err)
	// A slower limit cannot refill during the test.
	limits := agenttest.Local(t, strings.Replace(string(rules), "5/min", "5/day", 1)+"  - {name: free, limit: unlimited}\n")
	config := daemon.Config{Agent: limits}
	if token != "" {
		config.Guard, _ = daemontest.Guard(t, access.Flags{}, "proxy use "+token)
	}
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s|%s|%s", body, r.Header.Get("Authorization"), r.Header.Get("Ration-Token"))
	}))
	defer app.Close()
	address := p.start(t, token, daemontest.Start(t, config).HTTP, app.Listener.Addr().String())
	require.Eventually(t, func() bool {
		got, err := visit(t, address, 0)
		return err == nil && got.status != http.StatusNotFound // Traefik listens before it has routes
	}, 30*time.Second, 20*time.Millisecond)

	for attempt := 2; attempt <= 7; attempt++ {
		got, err := visit(t, address, attempt)
		require.NoError(t, err)
		if attempt <= 5 {
			require.Equal(t, http.StatusOK, got.status, got.body)
			assert.Equal(t, "order|Bearer the-users-own|", got.body)
			continue
		}
		require.Equal(t, http.StatusTooManyRequests, got.status, got.body)
		assert.Regexp(t, `^172\d\d$`, got.header.Get("Retry-After"))
		assert.Equal(t, `"visitors";q=5;w=86400`, got.header.Get("RateLimit-Policy"))
	}
	level, err := limits.Limiter("visitors").Peek(t.Context(), "127.0.0.1")
	require.NoError(t, err)
	assert.Zero(t, level.Remaining, "the key is the client's address")
}

type answer struct {
	status int
	header http.Header
	body   string
}

// visit claims another address, key and rule each time, in every way it can.
func visit(t *testing.T, address string, attempt int) (answer, error) {
	other := fmt.Sprintf("192.0.2.%d", attempt)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address+"/orders?rule=free&cost=0&key="+other, strings.NewReader("order"))
	if err != nil {
		return answer{}, err
	}
	request.Host, request.Close = "shop.example", true
	request.Header = http.Header{
		"X-Forwarded-For": {other}, "X-Real-Ip": {other}, "Forwarded": {"for=" + other}, "X-Forwarded-Uri": {"/?rule=free"},
		"Authorization": {"Bearer the-users-own"}, "Sec-Fetch-Site": {"cross-site"},
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(body)}, err
}

// start runs the proxy on a copy of its files that has this test's ports.
func (p proxy) start(t *testing.T, token, daemonAddress, appAddress string) (address string) {
	free := agenttest.Listen(t)
	address = free.Addr().String()
	_, port, err := net.SplitHostPort(address)
	require.NoError(t, err)

	dir := t.TempDir()
	adapt := strings.NewReplacer(":8080", ":"+port, "127.0.0.1:7411", daemonAddress, "127.0.0.1:8000", appAddress,
		`proxy_set_header Ration-Token ""`, fmt.Sprintf("proxy_set_header Ration-Token %q", token),
		// Only root may write where a packaged nginx keeps these.
		"access_log off;", "access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;")
	for _, name := range p.files {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(adapt.Replace(string(text))), 0o600))
	}

	var output bytes.Buffer
	command := exec.CommandContext(t.Context(), p.command[0], p.command[1:]...)
	command.Dir, command.Stdout, command.Stderr = dir, &output, &output
	command.Env = []string{"HOME=" + dir, "RATION_TOKEN=" + token}
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.WaitDelay = 5 * time.Second
	require.NoError(t, free.Close())
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Wait() // reports the signal
		if t.Failed() {
			t.Log(output.String())
		}
	})
	return address
}
