package admin_test

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/leader/admin"
)

func TestEveryEndpointWithEveryRoleAndNone(t *testing.T) {
	t.Parallel()
	root, standby, _ := start(t)
	const file = "rules: [{name: a/api, limit: 2/s}]"
	root.gets(200, "PUT /v1/rules/a%2Fapi", `{"limit": "1/s", "overrides": [{"key": "k", "limit": "1/s"}]}`)
	root.awaits("GET /v1/explain?rule=a/api", `"level"`)
	endpoints := []struct {
		pattern, query, body, role string
		// named is set when the request names a rule of team a.
		named bool
	}{
		{"GET /v1/whoami", "", "", "read", false},
		{"GET /v1/rules", "", "", "read", false},
		{"GET /v1/rules/{name}", "", "", "read", true},
		{"PUT /v1/rules/{name}", "?dry_run", `{"limit": "2/s"}`, "admin", true},
		{"DELETE /v1/rules/{name}", "?dry_run", "", "admin", true},
		{"GET /v1/rules/{name}/override", "?key=k", "", "read", true},
		{"PUT /v1/rules/{name}/override", "?key=k&dry_run", `{"limit": "2/s"}`, "admin", true},
		{"DELETE /v1/rules/{name}/override", "?key=k&dry_run", "", "admin", true},
		{"POST /v1/apply", "?dry_run", file, "admin", true},
		{"POST /v1/validate", "", file, "read", false},
		{"GET /v1/export", "", "", "read", false},
		{"GET /v1/export", "?rule=a/api", "", "read", true},
		{"GET /v1/history", "", "", "read", false},
		{"GET /v1/history", "?prefix=a/", "", "read", true},
		{"POST /v1/rollback", "?revision=0&dry_run", "", "admin", false},
		{"GET /v1/status", "", "", "read", false},
		{"GET /v1/totals", "", "", "read", false},
		{"GET /v1/totals", "?rule=a/api", "", "read", true},
		{"POST /v1/check", "", `{"rule": "a/api", "cost": 0}`, "use", true},
		{"GET /v1/top", "", "", "read", false},
		{"GET /v1/top", "?rule=a/api", "", "read", true},
		{"GET /v1/explain", "?rule=a/api", "", "read", true},
		{"POST /v1/reset", "", `{"rule": "a/api"}`, "admin", true},
	}
	root.gets(200, "POST /v1/check", `{"rule": "a/file"}`) // so that top has something to hide

	tried := map[string]bool{}
	for _, e := range endpoints {
		tried[e.pattern] = true
		line := strings.Replace(e.pattern, "{name}", "a%2Fapi", 1) + e.query
		for _, c := range []caller{root, root.at(standby)} {
			c.as("").gets(http.StatusUnauthorized, line, e.body)
			c.as("wrong").gets(http.StatusUnauthorized, line, e.body)
			for _, role := range []string{"use", "read", "admin"} {
				want := http.StatusForbidden
				if role == e.role || role == "admin" {
					want = http.StatusOK
				}
				c.as(role).gets(want, line, e.body, "If-Match", "*")
				c.as("a-"+role).gets(want, line, e.body, "If-Match", "*")
				if e.named {
					c.as("b-"+role).gets(http.StatusForbidden, line, e.body, "If-Match", "*")
				} else {
					assert.NotContains(t, c.as("b-"+role).gets(want, line, e.body).body, "a/", line)
				}
			}
		}
	}
	page, err := os.ReadFile("../../../docs/admin-api.md")
	require.NoError(t, err)
	for _, pattern := range admin.Patterns() {
		assert.True(t, tried[pattern], "%s is not tried", pattern)
		assert.True(t, strings.Contains(string(page), "`"+pattern+"`"), "%s is not documented", pattern)
	}
}

func TestATeamChangesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	root, _, _ := start(t)
	team := root.as("a-admin")
	root.gets(200, "POST /v1/apply", "rules: [{name: a/1, limit: 1/s, envoy: {domain: shop}}, {name: b/1, limit: 1/s}]")

	team.gets(403, "PUT /v1/rules/a%2F2", `{"limit": "1/s", "envoy": {"domain": "shop", "descriptor": [{"key": "k"}]}}`)
	team.gets(403, "PUT /v1/rules/a%2F2", `{"limit": "1/s", "envoy": {"domain": "a/shop", "replaces": ["b/1"]}}`)
	team.gets(200, "POST /v1/apply", "rules: [{name: a/1, limit: 2/s, envoy: {domain: shop}}]")
	team.gets(400, "POST /v1/apply?prefix=a/x", "rules: [{name: a/y, limit: 2/s}]")

	team.gets(200, "POST /v1/apply?prune&prefix=a", "rules: []")
	team.gets(200, "POST /v1/rollback?revision=0", "")
	var names []string
	for _, rule := range read[admin.RuleList](root, "GET /v1/rules").Rules {
		names = append(names, rule.Name)
	}
	assert.Equal(t, []string{"a/file", "b/1", "b/file"}, names)
	assert.Equal(t, "a-admin", read[admin.History](root, "GET /v1/history").Changes[0].Author)
}
