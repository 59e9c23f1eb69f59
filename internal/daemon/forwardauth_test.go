package daemon_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ration-limiter/ration/internal/daemon"
)

func (d door) forward(query, forwardedFor string, header ...string) reply {
	d.t.Helper()
	return d.send(http.MethodGet, "/v1/forward-auth?"+query, "", append(header, "X-Forwarded-For", forwardedFor)...)
}

func TestForwardAuthKeysByTheAddressThatTheProxySaw(t *testing.T) {
	d := start(t, daemon.Config{})
	assert.Equal(t, 200, d.forward("rule=route&cost=3", "2001:db8::1").status)
	refused := d.forward("rule=route", "192.0.2.1, 2001:db8::2")
	assert.Equal(t, 429, refused.status)
	assert.NotEmpty(t, refused.header.Get("Retry-After"))
	assert.Equal(t, `"route";q=3;w=86400`, refused.header.Get("RateLimit-Policy"))
	assert.Equal(t, 403, d.forward("rule=route&refusal_status=403", "2001:db8::3").status)
	assert.Equal(t, 200, d.forward("rule=route", "192.0.2.1").status)
}

func TestForwardAuthTakesAKeyOnlyFromWhereTheURLSays(t *testing.T) {
	d := start(t, daemon.Config{})
	assert.Equal(t, 200, d.forward("rule=route&cost=3&key_header=x-tenant", "192.0.2.1", "X-Tenant", "acme").status)
	assert.Equal(t, 429, d.forward("rule=route&key=acme", "192.0.2.2", "X-Tenant", "globex").status)
	assert.Equal(t, 429, d.forward("rule=api&key=banned", "192.0.2.1").status)
	assert.Equal(t, 400, d.forward("rule=route&key_header=x-tenant", "192.0.2.1", "X-Tenant", "a", "X-Tenant", "b").status)
	for _, query := range []string{"", "rule=api&rule=route", "rule=api&kye=a", "rule=api&key=a&key_header=b", "rule=api&cost=x", "rule=api&refusal_status=200", "rule=api;key=a"} {
		assert.Equal(t, 400, d.forward(query, "192.0.2.1").status, query)
	}
}
