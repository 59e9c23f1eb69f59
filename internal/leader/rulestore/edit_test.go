package rulestore_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/election"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
)

func TestConcurrentEditsOfOneRuleConflictAndOthersDoNot(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	first := open(t, etcd.Client())
	first.do(put(t, "shared", "1/s", rulestore.Absent))
	require.ErrorIs(t, first.try(put(t, "shared", "2/s", rulestore.Absent)), rulestore.ErrConflict)
	version := rulestore.RuleVersion(first.read().Rules.Get("shared"))

	var winners atomic.Int32
	var editors sync.WaitGroup
	for i := range 6 {
		r := open(t, etcd.Client())
		editors.Go(func() {
			if err := r.try(put(t, "shared", fmt.Sprint(i+2, "/s"), version)); err == nil {
				winners.Add(1)
			} else {
				assert.ErrorIs(t, err, rulestore.ErrConflict)
			}
			assert.NoError(t, r.try(put(t, fmt.Sprint("own", i), "1/s", rulestore.Absent)))
		})
	}
	editors.Wait()
	assert.EqualValues(t, 1, winners.Load())
	assert.Equal(t, 7, first.read().Rules.Len())
	assert.EqualValues(t, 8, first.keys("data/").Count, "a lost race leaves nothing behind")
	require.ErrorIs(t, first.try(rulestore.DeleteRule("shared", version)), rulestore.ErrConflict)
}

func TestTheFileOwnsItsRulesButNotTheirOverrides(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	term := r.lead()
	sync := func(list string) { require.NoError(t, r.SyncFile(t.Context(), parse(t, list), term)) }
	r.do(put(t, "own", "1/s", rulestore.Absent))
	sync("{name: a, limit: 1/s, overrides: [{key: k, limit: 2/s}]}, {name: b, limit: 1/s}")

	for _, edit := range []rulestore.Edit{
		put(t, "a", "9/s", rulestore.Any), rulestore.DeleteRule("a", rulestore.Any), rulestore.DeleteOverride("a", "k", rulestore.Any),
		rulestore.Apply(parse(t, "{name: new, limit: 1/s}, {name: a, limit: 9/s}"), false, everything()),
	} {
		require.ErrorIs(t, r.try(edit), rulestore.ErrOwnedByFile)
	}
	assert.Equal(t, "none", r.limit("new", ""))
	assert.Empty(t, r.do(rulestore.Apply(r.read().Rules, true, everything())).Rules, "an export applies")

	r.do(override("a", "k", "7/s", time.Time{}))
	r.do(override("a", "x*", "8/s", time.Time{}))
	sync(`{name: a, limit: 3/s, overrides: [{key: k, limit: 4/s}, {key: "*", limit: 5/s}]}`)
	assert.Equal(t, []string{"7/s", "8/s", "5/s", "none", "1/s"},
		[]string{r.limit("a", "k"), r.limit("a", "xy"), r.limit("a", "z"), r.limit("b", ""), r.limit("own", "")})
	r.do(rulestore.DeleteOverride("a", "k", rulestore.Any))
	assert.Equal(t, "4/s", r.limit("a", "k"))

	sync("{name: a, quota: 5/day}")
	assert.Equal(t, "quota 5/day", r.limit("a", "xy"), "an override of another kind cannot hold up the file")

	require.NoError(t, r.SyncFile(t.Context(), nil, term))
	r.do(rulestore.DeleteRule("a", rulestore.Any))

	require.NoError(t, term.Resign())
	require.ErrorIs(t, r.SyncFile(t.Context(), parse(t, "{name: late, limit: 1/s}"), term), election.ErrLost)
	assert.Nil(t, r.read().Rules.Get("late"))
}

func TestOverridesExpireEvenWithoutEtcd(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	proxy := etcdtest.NewProxy(t, etcd.Endpoint())
	r := open(t, etcdtest.Dial(t, proxy.Addr()))
	require.NoError(t, r.SyncFile(t.Context(), parse(t, "{name: a, limit: 1/s, overrides: ["+
		"{key: k, limit: 2/s}, {key: old, limit: 2/s, expires: 2001-01-01T00:00:00Z}]}"), open(t, etcd.Client()).lead()))
	assert.Equal(t, "1/s", r.limit("a", "old"))
	require.ErrorContains(t, r.try(override("a", "k", "9/s", time.Now())), "has already passed")

	r.do(override("a", "stays", "8/s", time.Now().Add(time.Hour)))
	change := r.do(override("a", "k", "9/s", time.Now().Add(time.Second)))
	assert.Contains(t, change.Rules[0].Details[0], `override "k": 2/s -> 9/s, until `)
	proxy.Cut()
	r.comesTo("2/s", "a", "k")
	assert.Equal(t, "8/s", r.limit("a", "stays"))

	proxy.Heal()
	assert.Len(t, r.do(put(t, "b", "1/s", rulestore.Absent)).Rules, 1, "the expiry is not blamed on the next author")
	assert.Equal(t, ruleset.Digest(r.read().Rules), ruleset.Digest(open(t, etcd.Client()).read().Rules))
}

func TestRollbackUndoesOnlyTheAPIsChangesInScope(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	term := r.lead()
	require.NoError(t, r.SyncFile(t.Context(), parse(t, "{name: a/file, limit: 1/s}, {name: a/gone, limit: 1/s}"), term))
	good := r.do(rulestore.Apply(parse(t, "{name: a/1, limit: 1/s}, {name: a/2, limit: 1/s}, {name: b/1, limit: 1/s}"), false, everything()))

	bad := r.do(rulestore.Apply(parse(t, "{name: a/1, limit: 2/s, shadow: true}, {name: a/3, limit: 2/s}, {name: b/1, limit: 2/s}"), true, everything()))
	assert.Equal(t, []rulestore.RuleChange{
		{Name: "a/1", Change: "changed", Details: []string{"limit: 1/s -> 2/s", "shadow: default -> true"}},
		{Name: "a/2", Change: "removed"},
		{Name: "a/3", Change: "added", Details: []string{"limit: 2/s"}},
		{Name: "b/1", Change: "changed", Details: []string{"limit: 1/s -> 2/s"}},
	}, bad.Rules)
	r.do(override("a/file", "k", "9/s", time.Time{}))
	require.NoError(t, r.SyncFile(t.Context(), parse(t, "{name: a/file, limit: 3/s}"), term))

	r.do(r.rollback(good.Revision, rulestore.Scope{Prefixes: []string{"a/"}, Expected: rulestore.Any}))
	want := parse(t, "{name: a/file, limit: 3/s, overrides: [{key: k, limit: 9/s}]}, {name: a/1, limit: 1/s}, {name: a/2, limit: 1/s}, {name: b/1, limit: 2/s}")
	assert.Equal(t, ruleset.Digest(want), ruleset.Digest(r.read().Rules))

	history, err := r.History(t.Context())
	require.NoError(t, err)
	require.Len(t, history, 6)
	assert.Equal(t, []string{"ada", "roll back to 2", "--rules"}, []string{history[0].Author, history[0].Action, history[1].Author})
	assert.Equal(t, bad, history[3])
}
