package daemon_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
)

// The slow rules do not refill during a test.
const testRules = `
rules:
  - {name: api, limit: 10/day, overrides: [{key: banned, limit: 0/s}]}
  - {name: route, limit: 3/day}
  - {name: fast, limit: 20/s, burst: 1}
  - {name: pool, concurrency: 1}
  - {name: plan, quota: 100/month, timezone: Europe/Berlin}
  - {name: huge, limit: 1000000000/s, envoy: {domain: shop, descriptor: [{key: user}]}}
  - {name: trial, limit: 1/day, shadow: true}
`

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var description = sync.OnceValues(func() (*openapi3.T, error) { return openapi3.NewLoader().LoadFromFile("openapi.yaml") })

// door is a daemon's HTTP side. Every exchange through it is checked against
// the OpenAPI description.
type door struct {
	*daemontest.Daemon
	t      *testing.T
	client *http.Client
	scheme string
}

func start(t *testing.T, config daemon.Config) door {
	t.Helper()
	if config.Agent == nil {
		config.Agent = agenttest.Local(t, testRules)
	}
	return door{Daemon: daemontest.Start(t, config), t: t, client: &http.Client{Transport: &http.Transport{}}, scheme: "http://"}
}

type reply struct {
	status int
	header http.Header
	text   string
	fields struct {
		ID, Rule, Error string
		Remaining       int64
	}
}

func (d door) post(verb, body string, header ...string) reply {
	d.t.Helper()
	return d.send(http.MethodPost, "/v1/"+verb, body, header...)
}

// expect posts, and requires the status.
func (d door) expect(status int, verb, body string) reply {
	d.t.Helper()
	got := d.post(verb, body)
	require.Equal(d.t, status, got.status, got.text)
	return got
}

func (d door) remaining(rule string) int64 {
	d.t.Helper()
	return d.post("check", `{"rule": "`+rule+`", "cost": 0}`).fields.Remaining
}

func (d door) metrics() string { return d.send(http.MethodGet, "/metrics", "").text }

func (d door) send(method, path, body string, header ...string) reply {
	d.t.Helper()
	request, err := http.NewRequestWithContext(d.t.Context(), method, d.scheme+d.HTTP+path, strings.NewReader(body))
	require.NoError(d.t, err)
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(header); i += 2 {
		request.Header.Add(header[i], header[i+1])
	}
	response, err := d.client.Do(request)
	require.NoError(d.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(d.t, err)
	got := reply{status: response.StatusCode, header: response.Header, text: string(text)}
	_ = json.Unmarshal(text, &got.fields) // some replies are text
	request.GetBody, request.Body = nil, io.NopCloser(strings.NewReader(strings.TrimPrefix(body, "\uFEFF")))
	d.requireDescribed(request, got)
	return got
}

func (d door) requireDescribed(request *http.Request, got reply) {
	d.t.Helper()
	spec, err := description()
	require.NoError(d.t, err)
	item := spec.Paths.Find(request.URL.Path)
	if item == nil || item.GetOperation(request.Method) == nil {
		return
	}
	input := &openapi3filter.RequestValidationInput{
		Request: request,
		Route:   &routers.Route{Spec: spec, PathItem: item, Method: request.Method, Operation: item.GetOperation(request.Method)},
		Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true, SkipSettingDefaults: true},
	}
	if got.status == http.StatusOK {
		require.NoError(d.t, openapi3filter.ValidateRequest(d.t.Context(), input))
	}
	require.NoError(d.t, openapi3filter.ValidateResponse(d.t.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Options: input.Options,
		Status: got.status, Header: got.header, Body: io.NopCloser(strings.NewReader(got.text)),
	}))
}
