package envoyconfig_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/ctl/envoyconfig"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

func importShop(t *testing.T) (*rules.Set, []envoyconfig.Note) {
	t.Helper()
	data, err := os.ReadFile("testdata/shop.yaml")
	require.NoError(t, err)
	set, notes, err := envoyconfig.Import(envoyconfig.File{Name: "shop.yaml", Data: data})
	require.NoError(t, err)
	// What users load is the written file, so that is what is tested.
	text, err := ruleset.YAML(set)
	require.NoError(t, err)
	set, err = rules.Parse(text)
	require.NoError(t, err)
	return set, notes
}

func descriptor(text string) (d ruleset.Descriptor) {
	for _, pair := range strings.Fields(text) {
		key, value, _ := strings.Cut(pair, "=")
		d.Entries = append(d.Entries, ruleset.Entry{Key: key, Value: value})
	}
	return d
}

func describe(match ruleset.DescriptorMatch) string {
	if match.Rule == nil {
		return "none"
	}
	return match.Rule.Match(match.Key).Limit.String() + " [" + match.Key + "]"
}

func TestImportKeepsMatchingAndLimits(t *testing.T) {
	set, _ := importShop(t)
	for asked, want := range map[string]string{
		"client=a":                 "10/s [a]",
		"client=partner":           "unlimited []",
		"client=monitor":           "unlimited []",
		"path=/files/a method=GET": "30/min [GET]",
		"path=/files/a":            "none", // the first wildcard wins, though it is shorter and has no limit
		"path=/home":               "quota 500/day [/home]",
		"path=/home method=GET":    "none",
		"plan=2024":                "quota 7/week []",
		"export=x":                 "quota 3/month [x]",
		"audit=x":                  "2/year, strict [x]",
	} {
		assert.Equal(t, want, describe(ruleset.MatchDescriptors(set, "shop", []ruleset.Descriptor{descriptor(asked)})[0]), asked)
	}
	assert.True(t, set.Get("shop.path").Shadow)
	assert.Equal(t, rules.Local, set.Get("shop.path").OnOutage)

	both := ruleset.MatchDescriptors(set, "shop", []ruleset.Descriptor{descriptor("client=a"), descriptor("plan=2024")})
	assert.Equal(t, []string{"none", "quota 7/week []"}, []string{describe(both[0]), describe(both[1])})

	own := descriptor("unknown=x")
	own.Limit = rules.Rate{Tokens: 42, Micros: 1e6}
	assert.Equal(t, "42/s [@42/s|unknown|x]", describe(ruleset.MatchDescriptors(set, "shop", []ruleset.Descriptor{own})[0]))
}

func TestImportNamesWhatDiffers(t *testing.T) {
	_, notes := importShop(t)
	starts := []string{
		"shop.yaml: line 4: detailed_metric is not carried over",
		"shop.yaml: line 3 and 1 more: windows of a second or a minute",
		"shop.yaml: line 23: weeks start on Monday",
		"shop.yaml: line 29: months are those of the calendar",
		"shop.yaml: line 31: a year is a sliding window",
		`shop.yaml: line 23: replaces "retired" is left out`,
	}
	require.Len(t, notes, len(starts))
	for i, start := range starts {
		assert.Contains(t, notes[i].String(), start)
	}
}

func TestImportRefusesFilesThatWouldTakeFarMoreThanTheirSize(t *testing.T) {
	var leaves, replacers strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&leaves, "{key: leaf%d},", i)
		fmt.Fprintf(&replacers, "{key: a%d%s, rate_limit: {unlimited: true, name: a}},", i, strings.Repeat("a", 200))
		fmt.Fprintf(&replacers, "{key: b%d, rate_limit: {unlimited: true, replaces: [{name: a}]}},", i)
	}
	long := strings.Repeat("k", rules.MaxKeyBytes)
	longPath := strings.Repeat("{key: "+long+", descriptors: [", 30) + leaves.String() + strings.Repeat("]}", 30)
	for descriptors, want := range map[string]string{
		longPath:           "more than 32 MiB",
		replacers.String(): "more than 32 MiB",
		"{" + strings.Repeat("a: b, ", 2000) + "}": `f: line 2: field "a" is given twice`,
		strings.Repeat("?,", 100_000):              "too many lines and items",
	} {
		_, _, err := envoyconfig.Import(envoyconfig.File{Name: "f", Data: []byte("domain: d\ndescriptors: [" + descriptors + "]")})
		assert.ErrorContains(t, err, want)
	}
}

func TestImportRefusesWithTheCause(t *testing.T) {
	const start = "domain: d\ndescriptors:\n"
	for text, want := range map[string]string{
		"":                               "f: the domain is missing",
		"domain: a\n---\ndomain: b":      "more than one YAML document",
		"kind: ConfigMap":                `line 1: unknown field "kind"`,
		start + "- value: v":             "a descriptor has no key",
		start + "- key: k\n- key: k":     `line 4: duplicate descriptor: key "k"`,
		start + "- {key: k, limits: {}}": `line 3: unknown field "limits"`,
		start + "- {key: k, value: v, share_threshold: true}":                       "needs a value with a wildcard",
		start + "- {key: k, rate_limit: {unit: eon, requests_per_unit: 1}}":         `invalid unit "eon"`,
		start + "- {key: k, rate_limit: {unit: day, unlimited: true}}":              "cannot have a unit",
		start + "- {key: k, rate_limit: {unit: day, requests_per_unit: -1}}":        "not a whole number",
		start + "- {key: k, rate_limit: {unit: day, requests_per_unit: 1.5}}":       "not a whole number",
		start + "- {key: k, rate_limit: {unit: day, name: n, replaces: [name: n]}}": `"n" replaces itself`,
		start + "- {key: k, rate_limit: {unit: day, replaces: [{}]}}":               "has no name",
	} {
		_, _, err := envoyconfig.Import(envoyconfig.File{Name: "f", Data: []byte(text)})
		assert.ErrorContains(t, err, want, text)
	}
}

func TestFilesOfOneDomainMergeAndNamesStayApart(t *testing.T) {
	long := strings.Repeat("é", 300)
	set, _, err := envoyconfig.Import(
		envoyconfig.File{Name: "a", Data: []byte("domain: d\ndescriptors: [{key: a_b}, {key: k, value: " + long + "1}]")},
		envoyconfig.File{Name: "b", Data: []byte("domain: d\ndescriptors: [{key: a, value: b}, {key: k, value: " + long + "2}]")})
	require.NoError(t, err)
	assert.Equal(t, 5, set.Len())
	assert.Equal(t, "d.a_b~2", ruleset.MatchDescriptors(set, "d", []ruleset.Descriptor{descriptor("a=b")})[0].Rule.Name)
}
