package admin_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/leader"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

const (
	fileRules = "rules: [{name: a/file, limit: 5/year, overrides: [{key: k, limit: 3/year}]}, {name: b/file, limit: 5/year}]"
	padding   = "-0123456789abcdefghijklmnop"
)

// caller makes requests to one replica with one token.
type caller struct {
	t     *testing.T
	url   string
	token string
}

type answer struct {
	status int
	header http.Header
	body   string
}

// start returns an administrator at the leader, and the URL of a standby.
func start(t *testing.T) (root caller, standby string, replica *leadertest.Replica) {
	tokens := filepath.Join(t.TempDir(), "tokens")
	var table string
	for _, role := range []string{"use", "read", "admin"} {
		table += role + " " + role + " " + role + padding + "\n"
		for _, team := range []string{"a", "b"} {
			table += team + "-" + role + " " + role + " " + team + "-" + role + padding + " " + team + "/\n"
		}
	}
	require.NoError(t, os.WriteFile(tokens, []byte(table), 0o600))
	withTokens := func(c *leader.Config) { c.Access.Tokens = tokens }
	replica = leadertest.NewCluster(t, fileRules).Add(withTokens)
	root = caller{t, replica.URL, "admin"}
	root.awaits("GET /v1/explain?rule=a/file", `"level":5`)
	standby = replica.Add(withTokens).URL
	root.at(standby).awaits("GET /v1/status", `"leader":false`)
	return root, standby, replica
}

func (c caller) as(token string) caller { return caller{c.t, c.url, token} }
func (c caller) at(url string) caller   { return caller{c.t, url, c.token} }

// send makes a request such as "GET /v1/rules", with headers as names and values.
func (c caller) send(line, body string, headers ...string) answer {
	c.t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	require.NoError(c.t, err)
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token+padding)
	}
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(c.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return answer{response.StatusCode, response.Header, string(data)}
}

func (c caller) gets(status int, line, body string, headers ...string) answer {
	c.t.Helper()
	got := c.send(line, body, headers...)
	require.Equal(c.t, status, got.status, "%s as %q: %s", line, c.token, got.body)
	return got
}

func (c caller) awaits(line, text string) {
	c.t.Helper()
	require.Eventually(c.t, func() bool { return strings.Contains(c.send(line, "").body, text) },
		20*time.Second, 10*time.Millisecond, "%s never held %s", line, text)
}

func read[T any](c caller, line string) (value T) {
	c.t.Helper()
	require.NoError(c.t, json.Unmarshal([]byte(c.gets(http.StatusOK, line, "").body), &value))
	return value
}
