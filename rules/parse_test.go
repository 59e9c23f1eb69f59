package rules_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

func parse(t require.TestingT, text string) *rules.Set {
	set, err := rules.Parse([]byte(text))
	require.NoError(t, err, text)
	return set
}

func everyField(t require.TestingT) string {
	data, err := os.ReadFile("testdata/every-field.yaml")
	require.NoError(t, err)
	return string(data)
}

func bucket(tokens int64, period time.Duration, burst int64) rules.Limit {
	return rules.Limit{Rate: rules.Rate{Tokens: tokens, Micros: period.Microseconds()}, Burst: burst}
}

func TestLimitsAsPeopleTypeThem(t *testing.T) {
	perMinute := bucket(100, time.Minute, 100)
	for text, want := range map[string]rules.Limit{
		"100/min": perMinute, "100 / Minute": perMinute, "100/m": perMinute, " 100 PER minute ": perMinute,
		"100\u00a0/\u00a0min": perMinute, "0100/min": perMinute, "100.0/60s": perMinute,
		"1_000/s":           bucket(1000, time.Second, 1000),
		"20/15min":          bucket(20, 15*time.Minute, 20),
		"20 per 1.5 hours":  bucket(20, 90*time.Minute, 20),
		"0.5/s":             bucket(1, 2*time.Second, 1),
		"2.5/s":             bucket(5, 2*time.Second, 2),
		"0/s":               bucket(0, time.Second, 0),
		"5/month":           bucket(5, 30*24*time.Hour, 5),
		"1_000_000_000/1ms": bucket(1e9, time.Millisecond, 1e9),
		"1/1000years":       {Rate: rules.Rate{Tokens: 1, Micros: 1000 * 365 * 86400e6}, Burst: 1},
		"Unlimited":         {Kind: rules.Unlimited},
	} {
		got, err := rules.ParseLimit(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"100": "not a count per period", "-1/s": "not a count", "1,000/s": "not a count", "1e3/s": "not a count",
		"1.000/s": "ambiguous", "5/M": "ambiguous", "5/fortnight": "unknown unit", "5/0s": "period is zero",
		"1/1001y": "longer than 1000 years", "2000000000000/s": "faster than", "1/0.5us": "whole number of microseconds",
		"99999999999999999999/year": "count is above",
	} {
		_, err := rules.ParseLimit(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestDefaultsAndInheritance(t *testing.T) {
	set := parse(t, everyField(t))
	for _, c := range []struct{ rule, key, want string }{
		{"api", "", "1000/s, burst 2000"},
		{"api", "acme", "5000/s"},
		{"api", "trial-1", "10/s, burst 50"},
		{"vendor", "bulk", "500/min, strict"},
		{"plan", "big", "quota 50/day in Europe/Berlin"},
		{"plan", "tokyo", "quota 5/week in Asia/Tokyo"},
		{"plan", "staff", "unlimited"},
		{"database", "reports", "concurrency 5, target latency 250ms"},
		{"open", "abuser", "0/s"},
	} {
		assert.Equal(t, c.want, set.Get(c.rule).Match(c.key).Limit.String(), c)
	}
	for name, want := range map[string]rules.OnOutage{
		"api": rules.Allow, "open": rules.Local, "vendor": rules.Deny, "plan": rules.Local, "database": rules.Deny,
	} {
		assert.Equal(t, want, set.Get(name).OnOutage, name)
	}
	assert.Equal(t, rules.Optimistic, set.Get("api").Mode)
	assert.Equal(t, 10_000, set.Get("api").MaxKeys)
	assert.Equal(t, 4_000_000, set.Get("plan").MaxKeys)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := everyField(t)
	utf16 := "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00"
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean, "UTF-16": utf16,
		"markers": "---\n" + clean + "---\n", "case": strings.NewReplacer("limit:", "Limit:", "allow", "ALLOW", "true", "Yes").Replace(clean),
	} {
		assert.Equal(t, ruleset.Digest(parse(t, clean)), ruleset.Digest(parse(t, text)), name)
	}
	assert.Equal(t,
		ruleset.Digest(parse(t, `{"rules": [{"name": "a", "limit": "1/s", "burst": 10}, {"name": "b", "limit": "2/s", "burst": 10}]}`)),
		ruleset.Digest(parse(t, "rules:\n- &usual {name: a, limit: 1/s, burst: 010}\n- {<<: *usual, name: b, limit: 2/s}")))
}

func TestMistakesNameTheLineAndTheCause(t *testing.T) {
	const a = "rules:\n- name: a\n"
	for text, want := range map[string]string{
		"":                  "the file is empty",
		"# soon\n":          "the file is empty",
		"rules:\n":          "line 1: rules: is missing or empty",
		"rules: {a: 1}":     "line 1: rules: must be a list",
		"limits: []":        `line 1: unknown field "limits"`,
		"rules:\n\t- a":     "line 2: not valid YAML",
		"rules: []\n---\na": "line 2: a second YAML document",

		"rules:\n- limit: 1/s":                        "line 2: name: is missing",
		"rules:\n- {name: \"a\\n\", limit: 1/s}":      "control character",
		"rules:\n- name: " + strings.Repeat("n", 257): "longer than 256 bytes",

		a:                       `line 2: rule "a": needs a limit`,
		a + "  limt: 1/s":       `line 3: rule "a": unknown field "limt"`,
		a + "  limit:":          "line 3: rule \"a\": limit: has no value",
		a + "  limit: 1/sek":    `line 3: rule "a": limit: unknown unit "sek"`,
		a + "  quota: 5/min":    "a quota is per hour, day, week or month",
		a + "  quota: 5/30days": "a quota is per hour, day, week or month",

		a + "  limit: 1/s\n  limit: 2/s":                                                      "line 4: rule \"a\": limit: is given twice",
		a + "  limit: 1/s\n- {name: a, limit: 2/s}":                                           "line 4: rule \"a\": name: is already used on line 2",
		a + "  limit: 1/s\n  quota: 1/day":                                                    "only one of",
		a + "  limit: 1/s\n  burst: 0":                                                        "line 4: rule \"a\": burst: \"0\" is not between 1 and",
		a + "  limit: 1/s\n  burst: 1.5":                                                      "not a whole number",
		a + "  limit: 1/s\n  mode: fast":                                                      "not one of exact, optimistic",
		a + "  limit: 1/s\n  shadow: maybe":                                                   "neither true nor false",
		a + "  limit: 1/s\n  timezone: UTC":                                                   "goes only with quota",
		a + "  limit: 0.5/s\n  strict: true":                                                  "needs a whole count",
		a + "  limit: 1/s\n  strict: true\n  burst: 2":                                        "no meaning in a strict rule",
		a + "  quota: 1/day\n  mode: optimistic":                                              "line 4: rule \"a\": mode: a quota rule cannot be optimistic",
		a + "  quota: 1/day\n  timezone: Local":                                               "unknown time zone",
		a + "  concurrency: 1\n  target_latency: 5":                                           "not a duration",
		a + "  concurrency: 1\n  envoy: {domain: d}":                                          "never releases",
		a + "  limit: 1/s\n  envoy: {domain: d, replaces: [a]}":                               "cannot replace itself",
		a + "  limit: 1/s\n  envoy: {domain: d}\n- {name: b, limit: 1/s, envoy: {domain: d}}": `line 5: rule "b": envoy: rule "a" has the same`,

		a + "  limit: 1/s\n  overrides:\n  - {limit: 1/s}":                       "line 5: rule \"a\": key: is missing",
		a + "  limit: 1/s\n  overrides:\n  - key: *x":                            "quote a pattern",
		a + "  limit: 1/s\n  overrides:\n  - key: k\n    limit: x":               `line 6: rule "a": override "k": limit:`,
		a + "  limit: 1/s\n  overrides:\n  - {key: k, quota: 1/day}":             "must set limit, as its rule does",
		a + "  limit: 1/s\n  overrides:\n  - {key: k, limit: 1/s}\n  - {key: k}": `line 6: rule "a": override "k": key: is overridden twice`,
		a + "  limit: 1/s\n  overrides:\n  - {key: k, expires: 2030-01-02}":      "not a time with its zone",
	} {
		set, err := rules.Parse([]byte(text))
		assert.ErrorContains(t, err, want, text)
		assert.Nil(t, set)
	}
}

func TestEveryFaultyRuleIsReported(t *testing.T) {
	_, err := rules.Parse([]byte("rules:\n- {name: a}\n- {name: b, limit: 1/s}\n- {name: c, limit: x}"))
	assert.Regexp(t, `^line 2: rule "a".*\nline 4: rule "c".*$`, err.Error())
}

func TestAliasesCannotMultiplyTheWork(t *testing.T) {
	text := "rules:\n- &r0 {name: r0, limit: 1/s}\n"
	for i := 1; i < 15; i++ {
		text += fmt.Sprintf("- &r%d {name: r%d, <<: [%s]}\n", i, i, strings.Repeat(fmt.Sprintf("*r%d,", i-1), 30))
	}
	_, err := rules.Parse([]byte(text))
	assert.ErrorContains(t, err, "aliases expanded")
	_, err = rules.Parse([]byte("rules: [&loop {name: a, <<: *loop}]"))
	assert.ErrorContains(t, err, "nests too deeply")
}

func TestHugeFilesAreRefusedUnread(t *testing.T) {
	_, err := rules.Parse(make([]byte, rules.MaxBytes+1))
	assert.ErrorContains(t, err, "larger than 32 MiB")
	_, err = rules.Parse([]byte("rules: [" + strings.Repeat("a,", 3e6)))
	assert.ErrorContains(t, err, "lines and items")
}

func FuzzParse(f *testing.F) {
	f.Add(everyField(f))
	f.Add("rules: [&a {name: '<b>', limit: .5 per 2h, overrides: [{key: '', limit: 0/s, burst: 1}]}, {<<: *a, name: b}]")
	f.Fuzz(func(t *testing.T, text string) {
		set, err := rules.Parse([]byte(text))
		if err != nil {
			_, ok := errors.AsType[*rules.Error](err)
			require.True(t, ok, err)
			return
		}
		exported, err := ruleset.YAML(set)
		require.NoError(t, err)
		require.Equal(t, ruleset.Digest(set), ruleset.Digest(parse(t, string(exported))))
		sent, err := ruleset.Apply(nil, ruleset.Diff(nil, set))
		require.NoError(t, err)
		require.Equal(t, ruleset.Digest(set), ruleset.Digest(sent))
	})
}
