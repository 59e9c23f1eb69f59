package rulestore_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
	"github.com/ration-limiter/ration/rules"
)

func (r replica) overrides(rule, key string) string {
	var texts []string
	for _, o := range ruleset.Overrides(r.read().Rules.Get(rule), key) {
		texts = append(texts, o.Limit)
	}
	return strings.Join(texts, ", then ")
}

func (r replica) apply(list string) rulestore.Change {
	r.t.Helper()
	return r.do(rulestore.Apply(parse(r.t, list), false, everything()))
}

func (r replica) exported() string {
	text, err := ruleset.YAML(r.read().Rules)
	require.NoError(r.t, err)
	return string(text)
}

func (r replica) applyText(text string) rulestore.Change {
	set, err := rules.Parse([]byte(text))
	require.NoError(r.t, err)
	return r.do(rulestore.Apply(set, false, everything()))
}

func inHours(n int) time.Time { return time.Now().Add(time.Duration(n) * time.Hour) }

func TestATemporaryOverrideGivesBackTheOneBeneathIt(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	r, other := open(t, etcd.Client()), open(t, etcd.Client())
	require.NoError(t, r.SyncFile(t.Context(), parse(t, "{name: file, limit: 1/s, overrides: [{key: k, limit: 2/s}]}"), r.lead()))
	r.apply(`{name: api, limit: 1/s, overrides: [{key: applied, limit: 3/s}]}`)
	r.do(override("api", "k", "3/s", time.Time{}))
	r.do(override("api", "p*", "3/s", time.Time{}))
	r.do(override("api", "trial", "3/s", inHours(1)))
	r.do(override("file", "k", "3/s", time.Time{}))

	targets := [][2]string{{"api", "applied"}, {"api", "k"}, {"api", "p*"}, {"api", "trial"}, {"file", "k"}}
	for _, target := range targets {
		change := r.do(override(target[0], target[1], "9/s", time.Now().Add(time.Second)))
		require.Len(t, change.Rules[0].Details, 1)
		assert.Regexp(t, `-> 9/s, until \S+, then 3/s`, change.Rules[0].Details[0])
	}
	for _, replica := range []replica{r, other, open(t, etcd.Client())} {
		replica.read()
		for _, target := range targets {
			replica.comesTo("3/s", target[0], target[1])
		}
	}
}

func TestDeletingAnOverrideUncoversTheNext(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	r.apply("{name: a, limit: 1/s, overrides: [{key: k, limit: 2/s}]}")
	r.do(override("a", "k", "3/s", time.Time{}))
	r.do(override("a", "k", "4/s", inHours(1)))
	r.do(override("a", "k", "5/s", inHours(3)))
	r.do(override("a", "k", "6/s", inHours(2)))
	for _, want := range []string{"6/s, then 5/s, then 3/s", "5/s, then 3/s", "3/s", "2/s"} {
		require.Equal(t, want, r.overrides("a", "k"))
		r.do(rulestore.DeleteOverride("a", "k", rulestore.Any))
	}
	assert.Empty(t, r.overrides("a", "k"))

	for i := range rules.MaxOverridesOfKey {
		r.do(override("a", "k", "1/s", inHours(100-i)))
	}
	require.ErrorContains(t, r.try(override("a", "k", "1/s", inHours(1))), "more than 16 overrides")
}

func TestAnApplyKeepsTheOverridesThatWereSetOneByOne(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	r := open(t, etcd.Client())
	r.apply("{name: a, limit: 1/s, overrides: [{key: dropped, limit: 2/s}, {key: raised, limit: 2/s}, {key: edited, limit: 2/s}, {key: boosted, limit: 2/s}]}")
	for _, key := range []string{"single", "p*", "raised", "edited"} {
		r.do(override("a", key, "9/s", time.Time{}))
	}
	r.do(override("a", "boosted", "9/s", inHours(1)))

	r = open(t, etcd.Client())
	const next = `{name: a, limit: 5/s, overrides: [{key: raised, limit: 2/s}, {key: edited, limit: 3/s}, {key: boosted, limit: 3/s}, {key: "*", limit: 4/s}]}`
	change := r.apply(next)
	for key, want := range map[string]string{
		"dropped": "", "single": "9/s", "raised": "9/s", "edited": "3/s", "boosted": "9/s, then 3/s",
	} {
		assert.Equal(t, want, r.overrides("a", key), key)
	}
	assert.Equal(t, "9/s", r.limit("a", "pq"), "a pattern stays ahead of the file's")
	assert.Contains(t, change.Notes[0], `rule "a" keeps the overrides that were set one by one (4)`)
	assert.Equal(t, change.Revision, r.apply(next).Revision, "a second apply changes nothing")

	r.do(rulestore.Apply(parse(t, next), true, everything()))
	assert.Equal(t, ruleset.Digest(parse(t, next)), ruleset.Digest(r.read().Rules))

	r.do(r.rollback(change.Revision, everything()))
	r.apply("{name: a, limit: 5/s}")
	assert.Equal(t, []string{"9/s", ""}, []string{r.overrides("a", "single"), r.overrides("a", "edited")})
	r.apply("{name: a, quota: 5/day}")
	assert.Zero(t, ruleset.TotalOverrides(r.read().Rules), "those of another kind cannot stay")
}

func TestSinglesStaySinglesThroughAnExportAndTheEditor(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	r.apply("{name: a, limit: 1/s}")
	r.do(override("a", "k", "7/s", time.Time{}))
	r.do(override("a", "k", "8/s", inHours(1)))
	last := r.do(override("a", "edited", "9/s", time.Time{}))
	assert.Equal(t, last.Revision, r.applyText(r.exported()).Revision)

	r.applyText(strings.Replace(r.exported(), "9/s", "6/s", 1))
	assert.Equal(t, "6/s", r.overrides("a", "edited"))
	saved, err := rules.Parse([]byte(strings.Replace(r.exported(), "1/s", "2/s", 1)))
	require.NoError(t, err)
	r.do(rulestore.PutRule(saved.Get("a"), rulestore.Any))

	r.apply("{name: a, limit: 3/s}")
	assert.Equal(t, []string{"8/s, then 7/s", ""}, []string{r.overrides("a", "k"), r.overrides("a", "edited")})
	require.NoError(t, r.SyncFile(t.Context(), parse(t, "{name: a, limit: 4/s}"), r.lead()))
	assert.Equal(t, "8/s, then 7/s", r.overrides("a", "k"), "the rules file takes the rule over")
}

func TestAnEditNamesTheOverridesThatHaveExpired(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	r.apply("{name: a, limit: 1/s}")
	set := parse(t, "{name: a, limit: 1/s, overrides: [{key: old, limit: 2/s, expires: 2001-01-01T00:00:00Z}]}")
	for _, edit := range []rulestore.Edit{
		rulestore.PutRule(set.Get("a"), rulestore.Any), rulestore.Apply(set, false, everything()), rulestore.Apply(set, true, everything()),
	} {
		assert.Equal(t, []string{`rule "a": override "old" expired at 2001-01-01T00:00:00Z, so it is left out`}, r.do(edit).Notes)
	}
	assert.Empty(t, r.do(override("a", "k", "2/s", time.Time{})).Notes)
}

// Whatever the edits, a replica that starts afterwards reads the same rules,
// and applying a file a second time changes nothing.
func TestAnyEditsAreStoredAndSettle(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	r := open(t, etcd.Client())
	r.apply("{name: a, limit: 1/s}")
	random := rand.New(rand.NewPCG(1, 2))
	keys, ends := []string{"k", "p*", "q*"}, []time.Time{{}, time.Unix(4e9, 0), time.Unix(5e9, 0)}
	limit := func() string { return fmt.Sprint(1+random.IntN(3), "/s") }
	for range 200 {
		key := keys[random.IntN(len(keys))]
		switch random.IntN(4) {
		case 0:
			if r.overrides("a", key) != "" {
				r.do(rulestore.DeleteOverride("a", key, rulestore.Any))
			}
		case 1:
			spec := rulespec.Rule{Name: "a", LimitSpec: rulespec.LimitSpec{Limit: limit()}}
			for _, i := range random.Perm(len(keys) * len(ends))[:random.IntN(4)] {
				spec.Overrides = append(spec.Overrides, rulespec.Override{
					Key: keys[i/len(ends)], LimitSpec: rulespec.LimitSpec{Limit: limit()}, Expires: ends[i%len(ends)],
				})
			}
			set, err := ruleset.New(spec)
			require.NoError(t, err)
			r.do(rulestore.Apply(set, false, everything()))
			require.Empty(t, r.do(rulestore.Apply(set, false, everything())).Rules)
		default:
			want := limit()
			r.do(override("a", key, want, ends[random.IntN(len(ends))]))
			require.True(t, strings.HasPrefix(r.overrides("a", key), want))
		}
	}
	assert.Equal(t, r.exported(), open(t, etcd.Client()).exported())
}
