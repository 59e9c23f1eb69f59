// Package ruleset is what Ration itself does with rules beyond matching a key:
// it edits, compares and exports them, and matches Envoy's descriptors.
// Nothing here changes its arguments. A mistake in a rule is a *rules.Error.
package ruleset

import (
	"slices"
	"strings"

	"github.com/ration-limiter/ration/internal/ruleset/compiled"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

var access = compiled.Borrow[rules.Set, rules.Rule, rules.Limit]()

// New compiles rules into a set.
func New(specs ...rulespec.Rule) (*rules.Set, error) {
	all := make([]*rules.Rule, len(specs))
	seen := make(map[string]bool, len(specs))
	for i, spec := range specs {
		rule, err := Compile(spec)
		if err != nil {
			return nil, err
		}
		if seen[rule.Name] {
			return nil, &rules.Error{Rule: rule.Name, Field: "name", Cause: "is used twice"}
		}
		all[i], seen[rule.Name] = rule, true
	}
	return With(nil, all, nil)
}

// With returns the set without the rules named in remove, and then with those
// in put, which replace any of the same name.
func With(set *rules.Set, put []*rules.Rule, remove []string) (*rules.Set, error) {
	if set != nil && len(put)+len(remove) == 0 {
		return set, nil
	}
	return access.With(set, put, remove)
}

// WithPrefix returns the rules whose name starts with one of the prefixes.
// With no prefixes it returns the whole set.
func WithPrefix(set *rules.Set, prefixes ...string) *rules.Set {
	if set == nil || len(prefixes) == 0 {
		return set
	}
	sorted := access.Summary(set).Sorted
	var within []*rules.Rule
	for _, prefix := range prefixes {
		first, _ := slices.BinarySearchFunc(sorted, prefix, func(r *rules.Rule, name string) int {
			return strings.Compare(r.Name, name)
		})
		for _, rule := range sorted[first:] {
			if !strings.HasPrefix(rule.Name, prefix) {
				break
			}
			within = append(within, rule)
		}
	}
	part, _ := With(nil, within, nil) // part of a valid set is valid
	return part
}

// Digest identifies a set's content. It is the same in every process, however
// the rules were spelled or ordered, and 0 for the empty set.
func Digest(set *rules.Set) uint64 { return access.Summary(set).Digest }

// TotalOverrides returns the number of overrides over all rules.
func TotalOverrides(set *rules.Set) int { return access.Summary(set).Overrides }

// Specs returns the Spec of each rule, in name order.
func Specs(set *rules.Set) []rulespec.Rule {
	specs := make([]rulespec.Rule, 0, set.Len())
	for rule := range set.All() {
		specs = append(specs, Spec(rule))
	}
	return specs
}

// YAML writes the set as a rules file that rules.Parse reads back to the same set.
func YAML(set *rules.Set) ([]byte, error) { return rulespec.Format(Specs(set)...) }
