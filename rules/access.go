package rules

import (
	"github.com/ration-limiter/ration/internal/ruleset/compiled"
	"github.com/ration-limiter/ration/internal/rulespec"
)

// Ration's own packages also edit, compare and export rules. They do that in
// internal/ruleset, which builds on these functions.
func init() {
	compiled.Lend(compiled.Access[Set, Rule, Limit]{
		Compile: func(spec rulespec.Rule) (*Rule, error) {
			rule, err := compile(spec)
			return rule, err.orNil()
		},
		WithOverrides: func(rule *Rule, put []rulespec.Override, remove []string) (*Rule, error) {
			next, err := rule.withOverrides(put, remove)
			return next, err.orNil()
		},
		With: func(set *Set, put []*Rule, remove []string) (*Set, error) {
			next, err := set.with(put, remove)
			return next, err.orNil()
		},
		Body: func(rule *Rule) *compiled.Body[Limit] {
			if rule == nil {
				return &compiled.Body[Limit]{}
			}
			return &rule.body
		},
		Summary: func(set *Set) compiled.Summary[Rule] {
			if set == nil {
				return compiled.Summary[Rule]{}
			}
			return set.summary
		},
	})
}
