package rules_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/rules"
)

func perSecond(n int) rules.LimitSpec { return rules.LimitSpec{Limit: fmt.Sprintf("%d/s", n)} }

// sendDelta brings base, an agent's copy of before, up to after.
func sendDelta(t require.TestingT, base, before, after *rules.Set) *rules.Set {
	data, err := rules.Diff(before, after).MarshalBinary()
	require.NoError(t, err)
	var delta rules.Delta
	require.NoError(t, delta.UnmarshalBinary(data))
	next, err := base.Apply(delta)
	require.NoError(t, err)
	return next
}

func drawSpec(t *rapid.T, name string, keys *rapid.Generator[string]) rules.Spec {
	quota := rapid.Bool().Draw(t, "quota")
	limit := func() rules.LimitSpec {
		n := rapid.IntRange(0, 2).Draw(t, "count")
		if quota {
			zone := rapid.SampledFrom([]string{"", "UTC", "Asia/Tokyo"}).Draw(t, "zone")
			return rules.LimitSpec{Quota: fmt.Sprintf("%d/day", n), Timezone: zone}
		}
		return perSecond(n)
	}
	spec := rules.Spec{Name: name, LimitSpec: limit(), Strict: !quota && rapid.Bool().Draw(t, "strict")}
	for _, key := range rapid.SliceOfNDistinct(keys, 0, 8, rapid.ID).Draw(t, "keys") {
		o := rules.OverrideSpec{Key: key, LimitSpec: limit()}
		if rapid.Bool().Draw(t, "expires") {
			o.Expires = time.Unix(2e9, 0)
		}
		spec.Overrides = append(spec.Overrides, o)
	}
	return spec
}

func drawSet(t *rapid.T, names, keys *rapid.Generator[string]) *rules.Set {
	var specs []rules.Spec
	for _, name := range rapid.SliceOfNDistinct(names, 0, 3, rapid.ID).Draw(t, "names") {
		specs = append(specs, drawSpec(t, name, keys))
	}
	set, err := rules.NewSet(specs...)
	require.NoError(t, err)
	return set
}

func TestMatchIsTheExactKeyThenTheFirstPattern(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spec := drawSpec(t, "r", rapid.StringMatching(`[ab*]{0,4}`))
		rule, err := rules.Compile(spec)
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
				require.Equal(t, rule.Spec(), agent.Get(rule.Name).Spec())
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
	same := parse(t, "rules: [{name: b, quota: 1 per Day, on_outage: deny},"+
		"{name: a, limit: 60/60s, burst: 60, overrides: [{key: y, limit: 2/s}, {key: x, limit: 1/s}]}]")
	assert.Equal(t, set.Digest(), same.Digest())
	// Stored changes name their sets by digest, so a new digest needs a new format.
	assert.Equal(t, "e2fe43d54a346507", fmt.Sprintf("%x", set.Digest()))
}

func TestADeltaAppliesOnlyToItsBase(t *testing.T) {
	one, two := parse(t, "rules: [{name: a, limit: 1/s}]"), parse(t, "rules: [{name: a, limit: 2/s}]")
	_, err := two.Apply(rules.Diff(one, two))
	require.ErrorIs(t, err, rules.ErrWrongBase)

	damaged := rules.Diff(one, two)
	damaged.Changed[0].Head.Limit = "3/s"
	_, err = one.Apply(damaged)
	require.ErrorContains(t, err, "damaged")
	damaged.Changed[0].KeepLast = 1
	_, err = one.Apply(damaged)
	require.ErrorContains(t, err, "patterns that do not exist")
	require.ErrorContains(t, damaged.UnmarshalBinary([]byte("\x02{}")), "format")
}

func TestNewPatternsGoFirstAndReplacedOnesStay(t *testing.T) {
	rule := parse(t, `rules: [{name: a, limit: 1/s, overrides: [{key: "a*", limit: 1/s}, {key: "*", limit: 1/s}, {key: "z*", limit: 1/s}]}]`).Get("a")
	edited, err := rule.WithOverrides([]rules.OverrideSpec{{Key: "*", LimitSpec: perSecond(2)}, {Key: "b*", LimitSpec: perSecond(3)}}, []string{"z*"})
	require.NoError(t, err)
	assert.Equal(t, []string{"b*", "a*", "*"}, edited.Patterns())
	assert.Equal(t, "2/s", edited.Match("c").Limit.String())
	assert.Equal(t, []string{"a*", "*", "z*"}, rule.Patterns())
}

func TestWithPrefixAndTheNilSet(t *testing.T) {
	set := parse(t, "rules: [{name: a/1, limit: 1/s}, {name: a, limit: 1/s}, {name: b/1, limit: 1/s}, {name: c/1, limit: 1/s}]")
	var names []string
	for rule := range set.WithPrefix("c/", "a/", "a/1").All() {
		require.Same(t, set.Get(rule.Name), rule)
		names = append(names, rule.Name)
	}
	assert.Equal(t, []string{"a/1", "c/1"}, names)
	assert.Same(t, set, set.WithPrefix())

	var none *rules.Set
	assert.Nil(t, none.Get("a"))
	assert.Zero(t, none.WithPrefix("a").Len())
	assert.Equal(t, []rules.DescriptorMatch{{}}, none.MatchDescriptors("d", make([]rules.Descriptor, 1)))
	roundTrips(t, none)
}

// largeSet has a rule "big" with 100,000 overrides, 5,000 of them patterns.
func largeSet(t require.TestingT) *rules.Set {
	big := rules.Spec{Name: "big", LimitSpec: perSecond(1)}
	for i := range 100_000 {
		key := fmt.Sprintf("tenant-%d", i)
		if i%20 == 0 {
			key += "/*"
		}
		big.Overrides = append(big.Overrides, rules.OverrideSpec{Key: key, LimitSpec: perSecond(2 + i%50)})
	}
	set, err := rules.NewSet(big, rules.Spec{Name: "other", LimitSpec: perSecond(1)})
	require.NoError(t, err)
	return set
}

func TestOneOverrideAmongManyIsASmallChange(t *testing.T) {
	set := largeSet(t)
	for _, key := range []string{"tenant-777", "tenant-5000/*"} {
		rule, err := set.Get("big").WithOverrides([]rules.OverrideSpec{{Key: key, LimitSpec: perSecond(999)}}, nil)
		require.NoError(t, err)
		edited, err := set.With([]*rules.Rule{rule}, nil)
		require.NoError(t, err)
		data, err := rules.Diff(set, edited).MarshalBinary()
		require.NoError(t, err)
		assert.Less(t, len(data), 250)

		applied := sendDelta(t, set, set, edited)
		assert.Same(t, set.Get("other"), applied.Get("other"))
		assert.Equal(t, "999/s", applied.Get("big").Match(key).Limit.String())
		assert.Zero(t, testing.AllocsPerRun(10, func() { rule.Match("tenant-40/x"); rule.Match("tenant-41"); rule.Match("x") }))
	}
}

func TestTooManyPatternsAreRefused(t *testing.T) {
	spec := rules.Spec{Name: "a", LimitSpec: perSecond(1)}
	for i := range rules.MaxPatterns + 1 {
		spec.Overrides = append(spec.Overrides, rules.OverrideSpec{Key: fmt.Sprint(i, "*"), LimitSpec: spec.LimitSpec})
	}
	_, err := rules.Compile(spec)
	assert.ErrorContains(t, err, "the most is 10000")
}

func BenchmarkMatch(b *testing.B) {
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
	text, err := largeSet(b).YAML()
	require.NoError(b, err)
	for b.Loop() {
		parse(b, string(text))
	}
}
