package admin_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/leader/admin"
)

func TestEditsConflictInsteadOfOverwriting(t *testing.T) {
	t.Parallel()
	root, standby, _ := start(t)
	const name = `<img src=x>/"?#%`
	path := "/v1/rules/" + url.PathEscape(name)
	first := root.gets(200, "PUT "+path, `{"limit": "1/s", "burst": 5}`).header.Get("ETag")
	got := root.at(standby).gets(200, "GET "+path, "")
	assert.Equal(t, first, got.header.Get("ETag"))
	assert.NotContains(t, got.body, "<")
	assert.Equal(t, name, read[admin.Rule](root, "GET "+path).Name)

	root.gets(412, "PUT "+path, `{"limit": "2/s"}`)
	text := root.gets(200, "GET /v1/export?rule="+url.QueryEscape(name), "")
	root.at(standby).gets(200, "PUT "+path, strings.Replace(text.body, "1/s", "2/s", 1),
		"If-Match", text.header.Get("ETag"), "Content-Type", "application/yaml")
	root.gets(412, "PUT "+path, `{"limit": "3/s"}`, "If-Match", first)
	root.gets(412, "DELETE "+path, "", "If-Match", first)
	assert.Equal(t, "2/s, burst 5", read[admin.Rule](root, "GET "+path).Limit.Text)

	override := path + "/override?key="
	version := root.gets(200, "PUT "+override, `{"limit": "7/s", "for": "1h"}`).header.Get("ETag")
	root.gets(412, "PUT "+override, `{"limit": "8/s"}`)
	root.at(standby).gets(200, "DELETE "+override, "", "If-Match", version)
	root.gets(404, "GET "+override, "")
}

func TestMistakesAreNamedAndChangeNothing(t *testing.T) {
	t.Parallel()
	root, _, _ := start(t)
	for _, c := range []struct {
		status           int
		line, body, want string
	}{
		{400, "PUT /v1/rules/x", `{"limt": "1/s"}`, "limt"},
		{400, "PUT /v1/rules/x", `{"limit": "1/s"} {}`, "goes on after"},
		{400, "PUT /v1/rules/x", `{"limit": "1/s", "burst": 1.5}`, "not a whole number"},
		{400, "PUT /v1/rules/x", `{"name": "y", "limit": "1/s"}`, "but the path names"},
		{400, "PUT /v1/rules/x%0A", `{"limit": "1/s"}`, "control character"},
		{400, "PUT /v1/rules/x?dryrun=true", `{"limit": "1/s"}`, "unknown parameter"},
		{400, "PUT /v1/rules/x?dry_run=maybe", `{"limit": "1/s"}`, "true or false"},
		{409, "PUT /v1/rules/a%2Ffile", `{"limit": "1/s"}`, "--rules file"},
		{404, "PUT /v1/rules/x/override?key=k", `{"limit": "1/s"}`, "there is no rule"},
		{400, "PUT /v1/rules/a%2Ffile/override", `{"limit": "1/s"}`, "key is missing"},
		{400, "PUT /v1/rules/a%2Ffile/override?key=z", `{"quota": "1/day"}`, "must set limit"},
		{400, "PUT /v1/rules/a%2Ffile/override?key=z", `{"limit": "1/s", "for": "-1h"}`, "at least 1s"},
		{400, "POST /v1/apply?prune", "", "the file is empty"},
		{400, "POST /v1/apply", "rules:\n- {name: ok, limit: 1/s}\n- {name: x}", `"mistakes":[{"line":3,"rule":"x"`},
		{400, "POST /v1/rollback", "", "parameter revision"},
		{400, "GET /v1/top?n=1001", "", "from 1 to 1000"},
		{400, "GET /v1/explain", "", "name is missing"},
		{400, "GET /v1/explain?rule=a/file&key=" + strings.Repeat("k", 1025), "", "longer than 1024"},
		{400, "POST /v1/check", `{"rule": "a/file", "cost": -1}`, "between 0 and"},
		{413, "POST /v1/reset", strings.Repeat(" ", 65<<10), "larger than"},
	} {
		assert.Contains(t, root.gets(c.status, c.line, c.body).body, c.want, c.line)
	}
	assert.EqualValues(t, 1, read[admin.RuleList](root, "GET /v1/rules").Revision)
}

func TestAStandbyShowsTheLeadersLiveViews(t *testing.T) {
	t.Parallel()
	root, standby, replica := start(t)
	root = root.at(standby)
	// A browser on the standby's page sends the standby's origin.
	root.gets(200, "POST /v1/check", `{"rule": "a/file", "key": "k", "cost": 3}`, "Origin", standby)
	root.gets(429, "POST /v1/check", `{"rule": "a/file", "key": "k"}`)

	e := read[admin.Explanation](root, "GET /v1/explain?rule=a/file&key=k")
	assert.Equal(t, []string{"key", "file", "3/year", "5/year"}, []string{e.Matched, e.Source, e.Limit.Text, e.RuleLimit.Text})
	assert.Zero(t, e.Level)
	totals := read[admin.Totals](root, "GET /v1/totals?rule=a/file").Rules
	require.Len(t, totals, 1)
	assert.Equal(t, []int64{3, 1}, []int64{totals[0].Admitted, totals[0].Refused})

	root.gets(200, "POST /v1/reset", `{"rule": "a/file", "key": "k"}`)
	root.gets(200, "POST /v1/check", `{"rule": "a/file", "key": "k", "cost": 2}`)
	root.gets(503, "GET /v1/status", "", "Ration-Forwarded", "1")

	replica.Stop()
	root.awaits("GET /v1/explain?rule=a/file&key=k", `"level":1`)
}
