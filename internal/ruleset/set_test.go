package ruleset_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

func perSecond(n int) rulespec.LimitSpec { return rulespec.LimitSpec{Limit: fmt.Sprintf("%d/s", n)} }

// sendDelta brings base, an agent's copy of before, up to after.
func sendDelta(t require.TestingT, base, before, after *rules.Set) *rules.Set {
	data, err := ruleset.Diff(before, after).MarshalBinary()
	require.NoError(t, err)
	var delta ruleset.Delta
	require.NoError(t, delta.UnmarshalBinary(data))
	next, err := ruleset.Apply(base, delta)
	require.NoError(t, err)
	return next
}

func drawSpec(t *rapid.T, name string, keys *rapid.Generator[string]) rulespec.Rule {
	quota := rapid.Bool().Draw(t, "quota")
	limit := func() rulespec.LimitSpec {
		n := rapid.IntRange(0, 2).Draw(t, "count")
		if quota {
			zone := rapid.SampledFrom([]string{"", "UTC", "Asia/Tokyo"}).Draw(t, "zone")
			return rulespec.LimitSpec{Quota: fmt.Sprintf("%d/day", n), Timezone: zone}
		}
		return perSecond(n)
	}
	spec := rulespec.Rule{Name: name, LimitSpec: limit(), Strict: !quota && rapid.Bool().Draw(t, "strict")}
	for _, key := range rapid.SliceOfNDistinct(keys, 0, 8, rapid.ID).Draw(t, "keys") {
		o := rulespec.Override{Key: key, LimitSpec: limit()}
		if rapid.Bool().Draw(t, "expires") {
			o.Expires = time.Unix(2e9, 0)
		}
		spec.Overrides = append(spec.Overrides, o)
		if rapid.Bool().Draw(t, "covered") {
			spec.Overrides = append(spec.Overrides, rulespec.Override{Key: key, LimitSpec: limit(), Expires: time.Unix(19e8, 0)})
		}
	}
	return spec
}

func drawSet(t *rapid.T, names, keys *rapid.Generator[string]) *rules.Set {
	var specs []rulespec.Rule
	for _, name := range rapid.SliceOfNDistinct(names, 0, 3, rapid.ID).Draw(t, "names") {
		specs = append(specs, drawSpec(t, name, keys))
	}
	set, err := ruleset.New(specs...)
	require.NoError(t, err)
	return set
}

func TestMatchIsTheExactKeyThenTheFirstPattern(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spec := drawSpec(t, "r", rapid.StringMatching(`[ab*]{0,4}`))
		rule, err := ruleset.Compile(spec)
		require.NoError(t, err)
		for _, key := range rapid.SliceOfN(rapid.StringMatching(`[ab]{0,5}`), 10, 10).Draw(t, "asked") {
			var want rules.Match
			for _, o := range spec.Overrides {
				if o.Key == key {
					want = rules.Match{Override: key, Exact: true}
					break
				}
				if want.Override == "" && regexp.MustCompile("^"+strings.ReplaceAll(o.Key, "*", ".*")+"$").MatchString(key) {
					want.Override = o.Key
				}
			}
			got := rule.Match(key)
			want.Limit = got.Limit
			require.Equal(t, want, got, key)
		}
	})
}

func TestDeltasLeadAnAgentThroughAnyEdits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var leader, agent *rules.Set
		for range 4 {
			next := drawSet(t, rapid.StringMatching(`[xyz]`), rapid.StringMatching(`[ab*]{0,2}`))
			leader, agent = next, sendDelta(t, agent, leader, next)
			require.Equal(t, leader.Len(), agent.Len())
			for rule := range leader.All() {
				require.Equal(t, ruleset.Spec(rule), ruleset.Spec(agent.Get(rule.Name)))
				for _, key := range []string{"", "a", "b", "ab", "c"} {
					require.Equal(t, rule.Match(key), agent.Get(rule.Name).Match(key))
				}
			}
		}
	})
}

func TestAnyTextSurvivesExport(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.OneOf(rapid.StringMatching(`[!-~é]([ -~]{0,200}[!-~])?`), rapid.SampledFrom([]string{"null", "010", "yes", "<<", "~"})).
			Filter(func(name string) bool { return strings.Trim(name, "./") != "" })
		roundTrips(t, drawSet(t, names, rapid.StringN(0, 200, rules.MaxKeyBytes)))
	})
}

func TestDigestIsOfContentAndTheSameInEveryProcess(t *testing.T) {
	set := parse(t, "rules: [{name: a, limit: 60/min, overrides: [{key: x, limit: 1/s}, {key: y, limit: 2/s}]}, {name: b, quota: 1/day}]")
	same := parse(t, "rules: [{name: b, quota: 1 per Day},"+
		"{name: a, limit: 60/60s, burst: 60, on_outage: local, overrides: [{key: y, limit: 2/s}, {key: x, limit: 1/s}]}]")
	assert.Equal(t, ruleset.Digest(set), ruleset.Digest(same))
	// Stored changes name their sets by digest, so a new digest needs a new format.
	assert.Equal(t, "e2fe43d54a346507", fmt.Sprintf("%x", ruleset.Digest(set)))
}

func TestADeltaAppliesOnlyToItsBase(t *testing.T) {
	one, two := parse(t, "rules: [{name: a, limit: 1/s}]"), parse(t, "rules: [{name: a, limit: 2/s}]")
	_, err := ruleset.Apply(two, ruleset.Diff(one, two))
	require.ErrorIs(t, err, ruleset.ErrWrongBase)

	damaged := ruleset.Diff(one, two)
	damaged.Changed[0].Head.Limit = "3/s"
	_, err = ruleset.Apply(one, damaged)
	require.ErrorContains(t, err, "damaged")
	damaged.Changed[0].KeepLast = 1
	_, err = ruleset.Apply(one, damaged)
	require.ErrorContains(t, err, "patterns that do not exist")
	require.ErrorContains(t, damaged.UnmarshalBinary([]byte("\x02{}")), "format")
}

func TestNewPatternsGoFirstAndReplacedOnesStay(t *testing.T) {
	rule := parse(t, `rules: [{name: a, limit: 1/s, overrides: [{key: "a*", limit: 1/s}, {key: "*", limit: 1/s}, {key: "z*", limit: 1/s}]}]`).Get("a")
	edited, err := ruleset.WithOverrides(rule, []rulespec.Override{{Key: "*", LimitSpec: perSecond(2)}, {Key: "b*", LimitSpec: perSecond(3)}}, []string{"z*"})
	require.NoError(t, err)
	assert.Equal(t, []string{"b*", "a*", "*"}, ruleset.Patterns(edited))
	assert.Equal(t, "2/s", edited.Match("c").Limit.String())
	assert.Equal(t, []string{"a*", "*", "z*"}, ruleset.Patterns(rule))
}

func TestWithPrefixAndTheNilSet(t *testing.T) {
	set := parse(t, "rules: [{name: a/1, limit: 1/s}, {name: a, limit: 1/s}, {name: b/1, limit: 1/s}, {name: c/1, limit: 1/s}]")
	var names []string
	for rule := range ruleset.WithPrefix(set, "c/", "a/", "a/1").All() {
		require.Same(t, set.Get(rule.Name), rule)
		names = append(names, rule.Name)
	}
	assert.Equal(t, []string{"a/1", "c/1"}, names)
	assert.Same(t, set, ruleset.WithPrefix(set))

	var none *rules.Set
	assert.Nil(t, none.Get("a"))
	assert.Zero(t, ruleset.WithPrefix(none, "a").Len())
	assert.Equal(t, []ruleset.DescriptorMatch{{}}, ruleset.MatchDescriptors(none, "d", make([]ruleset.Descriptor, 1)))
	roundTrips(t, none)
}

// largeSet has a rule "big" with 100,000 overrides, 5,000 of them patterns.
func largeSet(t require.TestingT) *rules.Set {
	big := rulespec.Rule{Name: "big", LimitSpec: perSecond(1)}
	for i := range 100_000 {
		key := fmt.Sprintf("tenant-%d", i)
		if i%20 == 0 {
			key += "/*"
		}
		big.Overrides = append(big.Overrides, rulespec.Override{Key: key, LimitSpec: perSecond(2 + i%50)})
	}
	set, err := ruleset.New(big, rulespec.Rule{Name: "other", LimitSpec: perSecond(1)})
	require.NoError(t, err)
	return set
}

func TestOneOverrideAmongManyIsASmallChange(t *testing.T) {
	set := largeSet(t)
	for _, key := range []string{"tenant-777", "tenant-5000/*"} {
		rule, err := ruleset.WithOverrides(set.Get("big"), []rulespec.Override{{Key: key, LimitSpec: perSecond(999)}}, nil)
		require.NoError(t, err)
		edited, err := ruleset.With(set, []*rules.Rule{rule}, nil)
		require.NoError(t, err)
		data, err := ruleset.Diff(set, edited).MarshalBinary()
		require.NoError(t, err)
		assert.Less(t, len(data), 250)

		applied := sendDelta(t, set, set, edited)
		assert.Same(t, set.Get("other"), applied.Get("other"))
		assert.Equal(t, "999/s", applied.Get("big").Match(key).Limit.String())
		assert.Zero(t, testing.AllocsPerRun(10, func() { rule.Match("tenant-40/x"); rule.Match("tenant-41"); rule.Match("x") }))
	}
}

// The edits are large enough to fill several pages of the table, and to empty them.
func TestEditsLeaveEarlierVersionsAloneAndAreFoundAgain(t *testing.T) {
	const keys = 900
	rapid.Check(t, func(t *rapid.T) {
		rule := parse(t, "rules: [{name: a, limit: 0/s}]").Get("a")
		limits := map[string]int64{}
		for range 4 {
			first, count := rapid.IntRange(0, keys).Draw(t, "first"), rapid.IntRange(0, keys).Draw(t, "count")
			limit := rapid.IntRange(0, 2).Draw(t, "limit") // 0 removes
			var put []rulespec.Override
			var remove, changed []string
			edited := maps.Clone(limits)
			for i := range count {
				key := strconv.Itoa((first + i) % keys)
				edited[key] = int64(limit)
				if limit == 0 {
					remove = append(remove, key)
				} else {
					put = append(put, rulespec.Override{Key: key, LimitSpec: perSecond(limit)})
				}
				if limits[key] != edited[key] {
					changed = append(changed, key)
				}
			}
			next, err := ruleset.WithOverrides(rule, put, remove)
			require.NoError(t, err)
			slices.Sort(changed)
			require.Equal(t, changed, ruleset.ChangedKeys(rule, next))
			for i := range keys {
				key := strconv.Itoa(i)
				if rule.Match(key).Limit.Burst != limits[key] || next.Match(key).Limit.Burst != edited[key] {
					t.Fatalf("key %s has %s, then %s", key, rule.Match(key).Limit, next.Match(key).Limit)
				}
			}
			afresh, err := ruleset.Compile(ruleset.Spec(next))
			require.NoError(t, err)
			require.Equal(t, ruleset.RuleDigest(afresh), ruleset.RuleDigest(next))
			rule, limits = next, edited
		}
	})
}

func TestTooManyPatternsAreRefused(t *testing.T) {
	spec := rulespec.Rule{Name: "a", LimitSpec: perSecond(1)}
	for i := range rules.MaxPatterns + 1 {
		spec.Overrides = append(spec.Overrides, rulespec.Override{Key: fmt.Sprint(i, "*"), LimitSpec: spec.LimitSpec})
	}
	_, err := ruleset.Compile(spec)
	assert.ErrorContains(t, err, "the most is 10000")
}

func BenchmarkMatchAmongPatterns(b *testing.B) {
	rule := largeSet(b).Get("big")
	for _, key := range []string{"tenant-77777", "tenant-77780/user", "somebody-else"} {
		b.Run(key, func(b *testing.B) {
			for b.Loop() {
				rule.Match(key)
			}
		})
	}
}

func BenchmarkParse(b *testing.B) {
	text, err := ruleset.YAML(largeSet(b))
	require.NoError(b, err)
	for b.Loop() {
		parse(b, string(text))
	}
}

func parse(t require.TestingT, text string) *rules.Set {
	set, err := rules.Parse([]byte(text))
	require.NoError(t, err, text)
	return set
}

// roundTrips checks the two ways in which a set leaves a process.
func roundTrips(t require.TestingT, set *rules.Set) {
	text, err := ruleset.YAML(set)
	require.NoError(t, err)
	require.Equal(t, ruleset.Digest(set), ruleset.Digest(parse(t, string(text))))
	require.Equal(t, ruleset.Digest(set), ruleset.Digest(sendDelta(t, nil, nil, set)))
}
