package ruleset

import (
	"slices"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset/compiled"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

type override = compiled.Override[rules.Limit]

// Compile checks a rule and prepares it for matching.
func Compile(spec rulespec.Rule) (*rules.Rule, error) { return access.Compile(spec) }

// RuleDigest identifies a rule's content, overrides included. It is 0 for nil.
func RuleDigest(rule *rules.Rule) uint64 { return access.Body(rule).Digest }

// Head returns the rule in its canonical spelling, without its overrides.
func Head(rule *rules.Rule) rulespec.Rule {
	head := access.Body(rule).Head
	head.Envoy = head.Envoy.Clone()
	return head
}

// Spec returns the whole rule in its canonical spelling: defaults are left
// out, and exact overrides come first, in key order.
func Spec(rule *rules.Rule) rulespec.Rule {
	exact := overridesOf(rule).Exact()
	slices.SortFunc(exact, func(a, b *override) int { return strings.Compare(a.Key, b.Key) })
	spec := Head(rule)
	spec.Overrides = appendWritten(nil, append(exact, overridesOf(rule).Patterns()...)...)
	return spec
}

// Size is roughly how many bytes the rule takes in a file.
func Size(rule *rules.Rule) int { return access.Body(rule).Size() }

// OverrideCount returns the number of overrides, exact and pattern.
func OverrideCount(rule *rules.Rule) int { return overridesOf(rule).Count() }

// Overrides returns those that are written with this key or pattern: first the
// one in force, then each that takes over when the one before it expires.
// A nil rule has none.
func Overrides(rule *rules.Rule, key string) []rulespec.Override {
	return appendWritten(nil, overridesOf(rule).Get(key))
}

// Override returns the first of the Overrides.
func Override(rule *rules.Rule, key string) (rulespec.Override, bool) {
	all := Overrides(rule, key)
	if len(all) == 0 {
		return rulespec.Override{}, false
	}
	return all[0], true
}

// LimitOf returns the limit of the keys for which a Match that is not Exact names
// an override, or nil if the rule has no such override.
func LimitOf(rule *rules.Rule, override string) *rules.Limit {
	if override == "" {
		return &rule.Limit
	}
	if o := overridesOf(rule).Get(override); o != nil {
		return &o.Value
	}
	if carried := rule.Match(override); carried.Override == override {
		return carried.Limit
	}
	return nil
}

// Patterns returns the keys of the overrides that are patterns, in order.
func Patterns(rule *rules.Rule) []string { return keysOf(overridesOf(rule).Patterns()) }

// FirstEnd returns when the first override of the rule expires, or the zero time.
func FirstEnd(rule *rules.Rule) time.Time { return overridesOf(rule).FirstEnd() }

// EndedKeys returns the keys and patterns that have an override which has expired by now.
func EndedKeys(rule *rules.Rule, now time.Time) []string { return keysOf(overridesOf(rule).Ended(now)) }

// WithOverrides returns the rule without the overrides of the keys in remove.
// Each key in put then has the overrides that put gives it, and no others.
// A pattern that is replaced keeps its place; new patterns go first, in the
// order given, so that they take effect.
func WithOverrides(rule *rules.Rule, put []rulespec.Override, remove []string) (*rules.Rule, error) {
	return access.WithOverrides(rule, put, remove)
}

// Fits returns a function that reports whether the rule could take an override,
// which depends on the kinds of the two.
func Fits(rule *rules.Rule) func(rulespec.Override) bool {
	known := make(map[rulespec.LimitSpec]bool)
	bare, _ := Compile(Head(rule)) // it has been compiled before
	return func(o rulespec.Override) bool {
		fits, ok := known[o.LimitSpec]
		if !ok {
			_, err := WithOverrides(bare, []rulespec.Override{{LimitSpec: o.LimitSpec}}, nil)
			fits = err == nil
			known[o.LimitSpec] = fits
		}
		return fits
	}
}

func overridesOf(rule *rules.Rule) *compiled.Overrides[rules.Limit] {
	return &access.Body(rule).Overrides
}

func keysOf(overrides []*override) []string {
	keys := make([]string, len(overrides))
	for i, o := range overrides {
		keys[i] = o.Key
	}
	return keys
}

// appendWritten appends each override, and those that follow it.
func appendWritten(specs []rulespec.Override, overrides ...*override) []rulespec.Override {
	for _, o := range overrides {
		for ; o != nil; o = o.Then {
			specs = append(specs, rulespec.Override{Key: o.Key, LimitSpec: o.Spec, Expires: o.Expires})
		}
	}
	return specs
}
