package ruleset_test

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

const descriptorRules = `rules:
- {name: any,    limit: 1/s, envoy: {domain: d, descriptor: [{key: k}]}, overrides: [{key: vip, limit: 9/s}]}
- {name: exact,  limit: 1/s, envoy: {domain: d, descriptor: [{key: k, value: abc}], replaces: [any]}}
- {name: short,  limit: 1/s, envoy: {domain: d, descriptor: [{key: k, value: "a*"}]}}
- {name: long,   limit: 1/s, envoy: {domain: d, descriptor: [{key: k, value: "a*z", share_threshold: true}]}}
- {name: last,   limit: 1/s, envoy: {domain: d, descriptor: [{key: k, value: "*zzzz", order: 1}]}}
- {name: nested, limit: 1/s, envoy: {domain: d, descriptor: [{key: k}, {key: u}]}}
- {name: deep,   limit: 1/s, envoy: {domain: d, descriptor: [{key: k, value: in}, {key: v}]}}
- {name: quota,  quota: 1/day, envoy: {domain: d, descriptor: [{key: q}]}}
`

func entries(pairs ...string) (d ruleset.Descriptor) {
	for pair := range slices.Chunk(pairs, 2) {
		d.Entries = append(d.Entries, ruleset.Entry{Key: pair[0], Value: pair[1]})
	}
	return d
}

func matched(set *rules.Set, descriptors ...ruleset.Descriptor) string {
	var texts []string
	for _, match := range ruleset.MatchDescriptors(set, "d", descriptors) {
		text := "none"
		if match.Rule != nil {
			text = match.Rule.Name + " [" + match.Key + "] " + match.Rule.Match(match.Key).Limit.String()
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, "; ")
}

func TestDescriptorsMatchAsInEnvoysService(t *testing.T) {
	set := parse(t, descriptorRules)
	for _, c := range []struct {
		why   string
		asked ruleset.Descriptor
		want  string
	}{
		{"the exact value first", entries("k", "abc"), "exact [] 1/s"},
		{"then a pattern, a bucket for each value", entries("k", "ab"), "short [ab] 1/s"},
		{"the longer pattern, pooled", entries("k", "abz"), "long [] 1/s"},
		{"order outranks length", entries("k", "azzzz"), "long [] 1/s"},
		{"then the bare key, with its overrides", entries("k", "vip"), "any [vip] 9/s"},
		{"nested", entries("k", "x", "u", "y"), "nested [x|y] 1/s"},
		{"no turning back", entries("k", "abc", "u", "y"), "none"},
		{"a node without a limit hides the bare key", entries("k", "in"), "none"},
		{"too deep", entries("k", "x", "u", "y", "w", "z"), "none"},
		{"no entries", entries(), "none"},
	} {
		assert.Equal(t, c.want, matched(set, c.asked), c.why)
	}
	assert.Equal(t, "none; exact [] 1/s", matched(set, entries("k", "x"), entries("k", "abc")))
	assert.Nil(t, ruleset.MatchDescriptors(set, "other", []ruleset.Descriptor{entries("k", "x")})[0].Rule)
}

func TestADescriptorsOwnLimit(t *testing.T) {
	carrying := func(d ruleset.Descriptor) ruleset.Descriptor {
		d.Limit = rules.Rate{Tokens: 42, Micros: 60e6}
		return d
	}
	set := parse(t, descriptorRules+"- {name: plain, limit: 1/s}")
	assert.Equal(t, "any [@42/min|x] 42/min; none; quota [x] quota 1/day",
		matched(set, carrying(entries("k", "x")), carrying(entries("z", "x")), carrying(entries("q", "x"))))
	assert.Equal(t, "1/s", set.Get("plain").Match("@42/min|x").Limit.String())

	set = parse(t, descriptorRules+"- {name: domain, limit: unlimited, envoy: {domain: d}}")
	assert.Equal(t, "domain [@42/min|q|x] 42/min; none", matched(set, carrying(entries("q", "x")), entries()))
}

func TestValuesCannotForgeALimitOrShareABucket(t *testing.T) {
	set := parse(t, descriptorRules)
	part := rapid.SampledFrom([]string{"@", "9/s", "@9/s", "|", "%", "%7c", "%#", "%40", strings.Repeat("é", 600)})
	value := rapid.Map(rapid.SliceOfN(part, 0, 3), func(parts []string) string { return strings.Join(parts, "") })
	seen := map[string][2]string{}
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			values := [2]string{value.Draw(t, "first"), value.Draw(t, "second")}
			match := ruleset.MatchDescriptors(set, "d", []ruleset.Descriptor{entries("k", values[0], "u", values[1])})[0]
			require.Same(t, &match.Rule.Limit, match.Rule.Match(match.Key).Limit)
			require.True(t, len(match.Key) <= rules.MaxKeyBytes && utf8.ValidString(match.Key))
			if earlier, ok := seen[match.Key]; ok {
				require.Equal(t, earlier, values)
			}
			seen[match.Key] = values
		}
	})
}
