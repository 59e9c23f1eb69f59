package middleware_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/backoff"
	"github.com/ration-limiter/ration/middleware"
)

// vendor answers with its statuses in turn, and then with 200.
type vendor struct {
	statuses   []int
	retryAfter string
	bodies     []string
}

func (v *vendor) RoundTrip(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body)
	}
	v.bodies = append(v.bodies, string(body))
	status := http.StatusOK
	if len(v.statuses) > 0 {
		status, v.statuses = v.statuses[0], v.statuses[1:]
	}
	return &http.Response{
		StatusCode: status,
		Header:     http.Header{"Retry-After": {v.retryAfter}},
		Body:       io.NopCloser(strings.NewReader(http.StatusText(status))),
	}, nil
}

func newRequest(ctx context.Context, t *testing.T, method string, body io.Reader) *http.Request {
	t.Helper()
	request, err := http.NewRequestWithContext(ctx, method, "http://vendor.test/", body)
	require.NoError(t, err)
	return request
}

func fetch(t *testing.T, transport http.RoundTripper, method string, body io.Reader) string {
	t.Helper()
	response, err := transport.RoundTrip(newRequest(t.Context(), t, method, body))
	require.NoError(t, err)
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return string(text)
}

func TestTransportPacesRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := &middleware.Transport{Limiter: limiter(t, "fast"), Base: &vendor{}}
		start := time.Now()
		for range 11 {
			fetch(t, transport, http.MethodGet, nil)
		}
		assert.InDelta(t, 1, time.Since(start).Seconds(), 0.02)
	})
}

func TestTransportRetriesOnlyWhenSafe(t *testing.T) {
	once := func(status int, retryAfter string) *vendor {
		return &vendor{statuses: []int{status}, retryAfter: retryAfter}
	}
	for name, c := range map[string]struct {
		vendor    *vendor
		method    string
		oneShot   bool
		anyMethod bool
		tries     int
		answer    string
	}{
		"PUT after 429":       {vendor: once(429, ""), method: "PUT", tries: 2, answer: "OK"},
		"503 with a time":     {vendor: once(503, "1"), method: "PUT", tries: 2, answer: "OK"},
		"POST by choice":      {vendor: once(429, "1"), method: "POST", anyMethod: true, tries: 2, answer: "OK"},
		"POST":                {vendor: once(429, "1"), method: "POST", tries: 1, answer: "Too Many Requests"},
		"a plain 503":         {vendor: once(503, ""), method: "PUT", tries: 1, answer: "Service Unavailable"},
		"a body read once":    {vendor: once(429, "1"), method: "PUT", oneShot: true, tries: 1, answer: "Too Many Requests"},
		"come back tomorrow":  {vendor: once(429, "86400"), method: "PUT", tries: 1, answer: "Too Many Requests"},
		"throttled each time": {vendor: &vendor{statuses: []int{429, 429, 429, 429, 429}}, method: "PUT", tries: 4, answer: "Too Many Requests"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var body io.Reader = strings.NewReader("order")
				if c.oneShot {
					body = io.MultiReader(body)
				}
				// One permit, so a retry that kept it would wait for ever.
				transport := &middleware.Transport{Limiter: limiter(t, "pool"), Base: c.vendor, RetryAnyMethod: c.anyMethod}
				assert.Equal(t, c.answer, fetch(t, transport, c.method, body))
				assert.Equal(t, strings.Repeat("order", c.tries), strings.Join(c.vendor.bodies, ""))
			})
		})
	}
}

func TestTransportHonoursRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := &middleware.Transport{Limiter: limiter(t, "fast"), Base: &vendor{statuses: []int{429}, retryAfter: "20"}}
		start := time.Now()
		assert.Equal(t, "OK", fetch(t, transport, http.MethodGet, nil))
		assert.WithinRange(t, time.Now(), start.Add(20*time.Second), start.Add(21*time.Second))
	})
}

func TestTransportPausesTheKeyForNoLongerThanItsMaximum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fast := limiter(t, "fast")
		fetch(t, &middleware.Transport{
			Limiter: fast, Base: &vendor{statuses: []int{429}, retryAfter: "86400"},
			PauseFleet: true, Retry: backoff.Policy{Max: time.Minute},
		}, http.MethodGet, nil)
		time.Sleep(time.Second)
		decision, err := fast.Allow(t.Context(), "")
		require.NoError(t, err)
		assert.False(t, decision.Allowed)
		assert.InDelta(t, 59, decision.RetryAfter.Seconds(), 1)
	})
}

func TestTransportHoldsAPermitUntilTheBodyIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := &middleware.Transport{Limiter: limiter(t, "pool"), Base: &vendor{}}
		open, err := transport.RoundTrip(newRequest(t.Context(), t, http.MethodGet, nil))
		require.NoError(t, err)
		start := time.Now()
		time.AfterFunc(time.Minute, func() { assert.NoError(t, open.Body.Close()) })
		fetch(t, transport, http.MethodGet, nil)
		assert.InDelta(t, 60, time.Since(start).Seconds(), 1)
	})
}

func TestTransportSendsNothingThatCannotBeServedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &vendor{}
		transport := &middleware.Transport{Limiter: limiter(t, "api"), Base: server, Cost: func(*http.Request) int64 { return 2 }}
		fetch(t, transport, http.MethodGet, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := transport.RoundTrip(newRequest(ctx, t, http.MethodGet, nil)) //nolint:bodyclose // there is no response
		require.ErrorIs(t, err, agent.ErrShed)
		assert.Len(t, server.bodies, 1)
	})
}
