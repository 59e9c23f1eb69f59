package edge_test

import (
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/edge"
	"github.com/ration-limiter/ration/rules"
)

var proxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}

func keyOf(peer string, forwardedFor ...string) string {
	return edge.AddressKey(edge.Client(edge.ParseAddress(peer), forwardedFor, proxies))
}

func TestClientKeys(t *testing.T) {
	assert.Equal(t, "192.0.2.1", keyOf("192.0.2.1:80", "198.51.100.1"), "a stranger's header does not count")
	assert.Equal(t, "198.51.100.1", keyOf("10.0.0.1:80", "198.51.100.1"))
	assert.Equal(t, "198.51.100.1", keyOf("10.0.0.1:80", "203.0.113.9", " 198.51.100.1:4711 ,10.0.0.2"))
	assert.Equal(t, "10.0.0.3", keyOf("10.0.0.1:80", "10.0.0.3, 10.0.0.2"), "a client inside the trusted range")
	assert.Equal(t, "10.0.0.1", keyOf("10.0.0.1:80", "198.51.100.1, unknown"))
	assert.Equal(t, "192.0.2.1", keyOf("[::ffff:192.0.2.1]:80"))
	assert.Equal(t, "2001:db8:1:2::/64", keyOf("[2001:db8:1:2:3:4:5:6]:80"))
	assert.Equal(t, "2001:db8:1:2::/64", keyOf("10.0.0.1:80", "2001:DB8:1:2::9"))
	assert.Equal(t, "fe80::/64", keyOf("[fe80::1%eth0]:80"))
	assert.Empty(t, keyOf("@"))
}

func TestNothingAClientSendsChangesItsKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		forged := rapid.OneOf(rapid.String(), rapid.StringMatching(`(10\.0\.0\.[1-9],? ?){0,4}`)).Draw(t, "forged")
		require.Equal(t, "198.51.100.1", keyOf("10.0.0.1:80", forged+", 198.51.100.1"))
		require.Equal(t, "198.51.100.1", keyOf("10.0.0.1:80", forged, "198.51.100.1"))
	})
}

func TestRetryAfterIsRoundedUp(t *testing.T) {
	for wait, want := range map[time.Duration]string{0: "1", time.Second: "1", time.Second + 1: "2", edge.Never - 1: "9223372037"} {
		header := http.Header{}
		edge.SetHeaders(header, "api", agent.Decision{Remaining: 3, RetryAfter: wait})
		assert.Equal(t, want, header.Get("Retry-After"))
		assert.Equal(t, `"api";r=3;t=`+want, header.Get("RateLimit"))
	}
}

func TestPolicies(t *testing.T) {
	for want, limit := range map[string]rules.Limit{
		`"api";q=100;w=60`:                    {Kind: rules.Strict, Rate: rules.Rate{Tokens: 100, Micros: 60e6}},
		`"api";q=10;w=3`:                      {Rate: rules.Rate{Tokens: 1, Micros: 300e3}},
		`"api";q=999999999000000;w=1`:         {Rate: rules.Rate{Tokens: rules.MaxTokens, Micros: 1}},
		`"api";q=7`:                           {Kind: rules.Quota, Burst: 7},
		`"api";q=50;qu="concurrent-requests"`: {Kind: rules.Concurrency, Burst: 50},
		``:                                    {Kind: rules.Unlimited},
	} {
		header := http.Header{}
		edge.SetPolicy(header, "api", limit)
		assert.Equal(t, want, header.Get("RateLimit-Policy"))
	}
}
