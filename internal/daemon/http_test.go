package daemon_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ration-limiter/ration/internal/daemon"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

func TestCheck(t *testing.T) {
	d := start(t, daemon.Config{})
	assert.JSONEq(t, `{"allowed": true, "rule": "api", "remaining": 9, "retry_after_ms": 0}`, d.expect(200, "check", `{"rule": "api", "key": "acme"}`).text)
	d.expect(200, "check", "\uFEFF{\r\n\"rule\": \"api\", \"key\": \"acme\", \"cost\": 9}\r\n")

	refused := d.expect(429, "check", `{"rule": "api", "key": "acme"}`)
	assert.Regexp(t, `^\{"allowed":false,"rule":"api","remaining":0,"retry_after_ms":86[34]\d{4}\}\n$`, refused.text)
	assert.Regexp(t, `^86[34]\d$`, refused.header.Get("Retry-After"))
	assert.EqualValues(t, 10, d.remaining("api"), "the empty key has a bucket of its own")

	d.expect(200, "check", `{"rule": "trial"}`)
	assert.Contains(t, d.expect(200, "check", `{"rule": "trial"}`).text, `"shadowed":true`)
}

func TestARefusalOfOneRuleCostsTheOthersNothing(t *testing.T) {
	d := start(t, daemon.Config{})
	const both = `{"all": [{"rule": "api"}, {"rule": "route"}]}`
	for range 3 {
		d.expect(200, "check", both)
	}
	for range 2 {
		assert.Equal(t, "route", d.expect(429, "check", both).fields.Rule)
	}
	assert.EqualValues(t, 7, d.remaining("api"))
}

func TestMistakesAreNamedAndCostNothing(t *testing.T) {
	d := start(t, daemon.Config{})
	for _, c := range []struct {
		verb, body string
		status     int
		named      string
	}{
		{"check", ``, 400, "not valid JSON"},
		{"check", `{"rule": "api"} {}`, 400, "not valid JSON"},
		{"check", `{"rule": "api", "rule": "route"}`, 400, "duplicate"},
		{"check", "{\"rule\": \"api\", \"key\": \"\xff\"}", 400, "UTF-8"},
		{"check", `[]`, 400, "JSON object"},
		{"check", `null`, 400, `"rule" is required`},
		{"check", `{"rule": "api", "tenant": "acme"}`, 400, `unknown field "tenant"`},
		{"check", `{"Rule": "api"}`, 400, `unknown field "Rule"`},
		{"check", `{"rule": "api", "key": 7}`, 400, `"key" must be a string`},
		{"check", `{"rule": "api", "cost": 1.5}`, 400, `"cost" must be a whole number`},
		{"check", `{"rule": "api", "cost": -1}`, 400, "cost"},
		{"check", `{"rule": "api", "key": "` + strings.Repeat("k", 1025) + `"}`, 400, "key"},
		{"check", `{"rule": "api", "key": "` + strings.Repeat("k", 200_000) + `"}`, 413, "larger"},
		{"check", `{"rule": "api", "cost": 11}`, 422, "api"},
		{"check", `{"rule": "typo"}`, 404, "typo"},
		{"check", `{"rule": "pool"}`, 400, "pool"},
		{"check?key=acme", `{"rule": "api"}`, 400, "query"},
		{"check", `{"all": []}`, 400, "1 to 16"},
		{"check", `{"all": [null]}`, 400, `"rule" is required`},
		{"check", `{"all": ["api"]}`, 400, "each check"},
		{"check", `{"all": [{"rule": "api"}, {"rule": "typo"}]}`, 404, "typo"},
		{"check", `{"all": [{"rule": "api"}], "key": "acme"}`, 400, "not both"},
		{"check", `{"all": [` + strings.Repeat(`{"rule": "api"},`, 16) + `{"rule": "api"}]}`, 400, "not 17"},
		{"wait", `{"rule": "api", "timeout_ms": -1}`, 400, "timeout_ms"},
		{"reserve", `{"rule": "api", "ttl_ms": 9223372036854775807}`, 400, "ttl_ms"},
		{"acquire", `{"rule": "api"}`, 400, "api"},
		{"pause", `{"rule": "api"}`, 400, "duration_ms"},
		{"settle", `{"id": "x"}`, 400, "cost"},
		{"settle", `{"id": "x", "cost": 1}`, 410, "expired"},
		{"renew", `{"id": "x"}`, 410, "expired"},
		{"release", `{}`, 400, "id"},
	} {
		got := d.post(c.verb, c.body)
		assert.Equal(t, c.status, got.status, "%s %.60s", c.verb, c.body)
		assert.Contains(t, got.fields.Error, c.named, "%s %.60s", c.verb, c.body)
	}
	assert.EqualValues(t, 10, d.remaining("api"))
}

func TestChargeRefundAndPause(t *testing.T) {
	d := start(t, daemon.Config{})
	d.expect(200, "charge", `{"rule": "api", "cost": 10}`)
	d.expect(200, "refund", `{"rule": "api"}`)
	assert.EqualValues(t, 1, d.remaining("api"))
	d.expect(200, "pause", `{"rule": "api", "duration_ms": 60000}`)
	d.expect(429, "check", `{"rule": "api"}`)
}

func TestWaitAdmitsLaterOrRefusesAtOnce(t *testing.T) {
	d := start(t, daemon.Config{})
	for range 3 {
		d.expect(200, "wait", `{"rule": "fast"}`)
	}
	assert.EqualValues(t, 1, d.expect(200, "wait", `{"rule": "api", "cost": 9}`).fields.Remaining)
	assert.Equal(t, "api", d.expect(429, "wait", `{"rule": "api", "cost": 2, "timeout_ms": 3600000}`).fields.Rule)
}

func TestDescribe(t *testing.T) {
	d := start(t, daemon.Config{})
	assert.JSONEq(t, `{"kind": "bucket", "burst": 1, "tokens": 20, "period_us": 1000000}`, d.expect(200, "describe", `{"rule": "fast"}`).text)
	assert.Contains(t, d.expect(200, "describe", `{"rule": "plan"}`).text, `"calendar":"month","timezone":"Europe/Berlin"`)
}

func TestAnotherSitesPageCannotSpend(t *testing.T) {
	d := start(t, daemon.Config{})
	assert.Equal(t, 403, d.post("check", `{"rule": "api"}`, "Sec-Fetch-Site", "cross-site").status)
	assert.Equal(t, 400, d.send(http.MethodGet, "/v1/forward-auth?rule=api&key=", "", "Sec-Fetch-Site", "cross-site").status)
	assert.EqualValues(t, 10, d.remaining("api"))
}

func unaryMethods() []protoreflect.MethodDescriptor {
	var unary []protoreflect.MethodDescriptor
	methods := daemonv1.File_ration_daemon_v1_daemon_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		if method := methods.Get(i); !method.IsStreamingClient() {
			unary = append(unary, method)
		}
	}
	return unary
}

func TestOpenAPIDescribesEveryVerbAndField(t *testing.T) {
	served := start(t, daemon.Config{}).send(http.MethodGet, "/openapi.yaml", "").text
	spec, err := openapi3.NewLoader().LoadFromData([]byte(served))
	require.NoError(t, err)
	require.NoError(t, spec.Validate(t.Context()))

	sameFields := func(message protoreflect.MessageDescriptor, content openapi3.Content) {
		var names []string
		for i := range message.Fields().Len() {
			names = append(names, string(message.Fields().Get(i).Name()))
		}
		assert.ElementsMatch(t, names, slices.Collect(maps.Keys(content.Get("application/json").Schema.Value.Properties)), message.Name())
	}
	paths := []string{"/v1/forward-auth"}
	for _, method := range unaryMethods() {
		path := "/v1/" + strings.ToLower(string(method.Name()))
		paths = append(paths, path)
		operation := spec.Paths.Find(path).Post
		sameFields(method.Input(), operation.RequestBody.Value.Content)
		sameFields(method.Output(), operation.Responses.Status(200).Value.Content)
	}
	assert.ElementsMatch(t, paths, spec.Paths.InMatchingOrder())
}

func TestAKeyIsOnlyText(t *testing.T) {
	d := start(t, daemon.Config{})
	assert.Contains(t, d.expect(200, "describe", `{"rule": "huge", "key": "@1/day|alice"}`).text, `"burst":1000000000`)
	for range 2 {
		d.expect(200, "check", `{"rule": "huge", "key": "@1/day|alice"}`)
		proxied := d.send(http.MethodGet, "/v1/forward-auth?rule=huge&key_header=Tenant", "", "X-Forwarded-For", "192.0.2.1", "Tenant", "@1/day|bob")
		assert.Equal(t, 200, proxied.status)
	}
}
