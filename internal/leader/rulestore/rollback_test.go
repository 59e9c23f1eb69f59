package rulestore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
)

func TestRollbackOfAnEditKeepsLaterWritesOfOverrides(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	r.apply(`{name: a, limit: 1/s, overrides: [{key: edited, limit: 2/s}, {key: covered, limit: 2/s}, {key: uncovered, limit: 2/s},
		{key: deleted, limit: 2/s}]}, {name: b, limit: 1/s}`)
	for _, key := range []string{"pruned", "boosted"} {
		r.do(override("a", key, "7/s", time.Time{}))
	}
	good := r.do(override("b", "ended", "7/s", time.Time{}))

	r.do(rulestore.Apply(parse(t, `{name: a, limit: 5/s, overrides: [{key: edited, limit: 3/s}, {key: covered, limit: 3/s},
		{key: uncovered, limit: 3/s}, {key: deleted, limit: 2/s}]}`), true, rulestore.Scope{Prefixes: []string{"a"}, Expected: rulestore.Any}))
	for _, key := range []string{"new", "uncovered", "p*", "pq*"} {
		r.do(override("a", key, "9/s", time.Time{}))
	}
	r.do(override("a", "boosted", "9/s", inHours(1)))
	r.do(override("a", "covered", "9/s", inHours(1)))
	r.do(rulestore.DeleteOverride("a", "uncovered", rulestore.Any))
	r.do(rulestore.DeleteOverride("a", "deleted", rulestore.Any))
	r.do(rulestore.DeleteOverride("b", "ended", rulestore.Any))
	edit := r.rollback(good.Revision, everything())
	r.do(override("a", "meanwhile", "9/s", time.Time{}))
	change := r.do(edit)

	assert.Equal(t, "1/s", r.limit("a", "other"))
	for key, want := range map[string]string{
		"edited": "2/s", "uncovered": "2/s", "pruned": "7/s", "deleted": "",
		"new": "9/s", "meanwhile": "9/s", "boosted": "9/s, then 7/s", "covered": "9/s, then 2/s",
	} {
		assert.Equal(t, want, r.overrides("a", key), key)
	}
	assert.Empty(t, r.overrides("b", "ended"))
	assert.Equal(t, []string{"pq*", "p*"}, ruleset.Patterns(r.read().Rules.Get("a")))
	assert.Contains(t, change.Notes, `rule "a" keeps the overrides that were set or deleted one by one since the first edit that is undone (7)`)
	assert.Equal(t, change.Revision, r.do(r.rollback(good.Revision, everything())).Revision, "a second rollback changes nothing")

	r.apply("{name: a, limit: 1/s}")
	assert.Equal(t, []string{"9/s", ""}, []string{r.overrides("a", "new"), r.overrides("a", "edited")}, "they are still singles")
}

func TestRollbackUndoesTheWritesOfOverridesThatComeFirstInItsScope(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	r.apply("{name: a, limit: 1/s}")
	good := r.do(override("a", "changed", "2/s", time.Time{}))
	r.apply("{name: other, limit: 1/s}")
	r.do(override("a", "changed", "9/s", time.Time{}))
	r.do(override("a", "added", "9/s", time.Time{}))
	r.apply("{name: a, limit: 5/s}")
	r.do(override("a", "later", "9/s", time.Time{}))

	change := r.do(r.rollback(good.Revision, rulestore.Scope{Prefixes: []string{"a"}, Expected: rulestore.Any}))
	assert.Equal(t, []string{"2/s", "1/s", "9/s"}, []string{r.limit("a", "changed"), r.limit("a", "added"), r.limit("a", "later")})
	assert.Contains(t, change.Notes, `rule "a": the writes of overrides that came before any edit of rules are undone (2)`)
}

func TestWhatOneRollbackUndidTheNextDoesNotBringBack(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	r.apply("{name: a, limit: 1/s, overrides: [{key: written, limit: 2/s}]}")
	first := r.do(override("a", "single", "2/s", time.Time{}))
	want := r.exported()
	second := r.apply("{name: a, limit: 5/s, overrides: [{key: written, limit: 2/s}]}")
	r.do(override("a", "single", "8/s", time.Time{}))
	r.do(override("a", "single", "9/s", time.Time{}))
	r.do(rulestore.DeleteOverride("a", "written", rulestore.Any))

	r.do(r.rollback(second.Revision, everything()))
	r.do(r.rollback(first.Revision, everything()))
	assert.Equal(t, want, r.exported())
}

func TestRollbackSaysWhichOverridesCannotStay(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	good := r.apply("{name: a, quota: 1/day}")
	r.apply("{name: a, limit: 1/s}, {name: b, limit: 1/s}")
	require.NoError(t, r.SyncFile(t.Context(), parse(t, "{name: file, limit: 1/s}"), r.lead()))
	for _, name := range []string{"a", "b", "file"} {
		r.do(override(name, "k", "9/s", time.Time{}))
	}

	change := r.do(r.rollback(good.Revision, everything()))
	want := parse(t, "{name: a, quota: 1/day}, {name: file, limit: 1/s, overrides: [{key: k, limit: 9/s}]}")
	assert.Equal(t, ruleset.Digest(want), ruleset.Digest(r.read().Rules))
	assert.Subset(t, change.Notes, []string{
		`rule "a" was absent or of another kind, so it loses overrides that were set one by one since (1)`,
		`rule "b" was absent or of another kind, so it loses overrides that were set one by one since (1)`,
	})
}
