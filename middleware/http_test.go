package middleware_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/middleware"
)

const testRules = `
rules:
  - {name: api, limit: 2/min, overrides: [{key: banned, limit: 0/s}]}
  - {name: fast, limit: 10/s, burst: 1}
  - {name: pool, concurrency: 1}
  - {name: huge, limit: 1000000000/s}
`

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func limiter(tb testing.TB, rule string) *agent.Limiter {
	tb.Helper()
	return agenttest.Local(tb, testRules).Limiter(rule)
}

var empty = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func get(handler http.Handler, header, value string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodGet, "/", nil)
	request.Header.Set(header, value)
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)
	return response
}

func TestHTTPLimitsEachKeyAndSaysWhenToReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := (&middleware.HTTP{Limiter: limiter(t, "api"), Key: middleware.Header("x-tenant")}).Wrap(empty)
		assert.Empty(t, get(handler, "X-Tenant", "acme").Header())
		assert.Equal(t, http.StatusOK, get(handler, "X-Tenant", "acme").Code)

		refused := get(handler, "X-Tenant", "acme")
		assert.Equal(t, http.StatusTooManyRequests, refused.Code)
		assert.Equal(t, "30", refused.Header().Get("Retry-After"))
		assert.Equal(t, `"api";r=0;t=30`, refused.Header().Get("RateLimit"))
		assert.Equal(t, `"api";q=2;w=60`, refused.Header().Get("RateLimit-Policy"))
		assert.Equal(t, http.StatusOK, get(handler, "X-Tenant", "globex").Code)

		time.Sleep(30 * time.Second)
		assert.Equal(t, http.StatusOK, get(handler, "X-Tenant", "acme").Code)
	})
}

func TestHTTPHooks(t *testing.T) {
	handler := (&middleware.HTTP{
		Limiter:          limiter(t, "api"),
		Key:              middleware.Header("X-Tenant"),
		Cost:             func(*http.Request) int64 { return 2 },
		AlwaysSetHeaders: true,
		OnRefusal:        func(w http.ResponseWriter, _ *http.Request, d agent.Decision) { _, _ = io.WriteString(w, d.Rule) },
		OnError:          func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusTeapot) },
	}).Wrap(empty)
	assert.Equal(t, `"api";r=0`, get(handler, "X-Tenant", "acme").Header().Get("RateLimit"))
	assert.Equal(t, "api", get(handler, "X-Tenant", "acme").Body.String())
	assert.Equal(t, http.StatusTeapot, get(handler, "X-Tenant", strings.Repeat("k", 2000)).Code)
}

func TestHTTPMistakesNeverReachTheHandler(t *testing.T) {
	send := func(rule, key string) *httptest.ResponseRecorder {
		guard := &middleware.HTTP{Limiter: limiter(t, rule), Key: middleware.Header("X-Tenant")}
		return get(guard.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("admitted") })), "X-Tenant", key)
	}
	assert.Equal(t, http.StatusBadRequest, send("api", strings.Repeat("k", 2000)).Code)
	assert.Equal(t, http.StatusBadRequest, send("pool", strings.Repeat("k", 2000)).Code)
	banned := send("api", "banned")
	assert.Equal(t, http.StatusTooManyRequests, banned.Code)
	assert.Empty(t, banned.Header().Get("Retry-After"), "waiting would not help")
	unknown := send("typo", "acme")
	assert.Equal(t, http.StatusInternalServerError, unknown.Code)
	assert.Contains(t, unknown.Body.String(), "typo")
}

func TestHTTPAdmitsAndCountsUntilRulesArrive(t *testing.T) {
	guard := &middleware.HTTP{Limiter: agenttest.NotReady(t).Limiter("api")}
	assert.Equal(t, http.StatusOK, get(guard.Wrap(empty), "X", "").Code)
	assert.EqualValues(t, 1, guard.Unchecked())
}

func TestHTTPHoldsAPermitUntilTheHandlerEndsOrPanics(t *testing.T) {
	guard := &middleware.HTTP{Limiter: limiter(t, "pool")}
	require.PanicsWithError(t, http.ErrAbortHandler.Error(), func() {
		get(guard.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			assert.Equal(t, http.StatusTooManyRequests, get(guard.Wrap(empty), "X", "").Code)
			panic(http.ErrAbortHandler)
		})), "X", "")
	})
	assert.Equal(t, http.StatusOK, get(guard.Wrap(empty), "X", "").Code)
}

func TestClientAddressBelievesOnlyTrustedProxies(t *testing.T) {
	request := httptest.NewRequest(http.MethodGet, "/", nil)
	request.Header.Set("X-Forwarded-For", "198.51.100.7")
	assert.Equal(t, "192.0.2.1", middleware.ClientAddress()(request))
	assert.Equal(t, "198.51.100.7", middleware.ClientAddress(netip.MustParsePrefix("192.0.2.0/24"))(request))
}

func BenchmarkHTTPAdmitted(b *testing.B) {
	for name, key := range map[string]func(*http.Request) string{"header": middleware.Header("X-Tenant"), "address": middleware.ClientAddress()} {
		b.Run(name, func(b *testing.B) {
			handler := (&middleware.HTTP{Limiter: limiter(b, "huge"), Key: key}).Wrap(empty)
			request, response := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			request.Header.Set("X-Tenant", "acme")
			b.ReportAllocs()
			for b.Loop() {
				handler.ServeHTTP(response, request)
			}
			require.Equal(b, http.StatusOK, response.Code)
		})
	}
}
