package rulestore

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

// State is the rules at one revision. It is immutable.
//
// A rule is written as a whole: by the rules file, or by an apply or a put. An
// override that is in force but was not written with its rule is one that was
// set one by one, which this package calls a single.
type State struct {
	// Revision counts the changes since the store was empty.
	Revision int64
	// Rules are the rules in force.
	Rules *rules.Set
	// File is the rules file as it was last stored. Each of its rules is in
	// Rules too, with whatever singles it has been given.
	File *rules.Set
	// applied holds the other rules as they were last written, leaving out
	// those that were written without overrides.
	applied *rules.Set
}

// OwnedByFile reports whether the rules file defines the rule.
func (s *State) OwnedByFile(rule string) bool { return s.File.Get(rule) != nil }

// OverrideOwnedByFile reports whether the rules file holds this very override.
func (s *State) OverrideOwnedByFile(rule string, o rulespec.Override) bool {
	return slices.Contains(ruleset.Overrides(s.File.Get(rule), o.Key), o)
}

// written returns a rule as it was last written, or nil if that had no overrides.
func (s *State) written(name string) *rules.Rule {
	return cmp.Or(s.File.Get(name), s.applied.Get(name))
}

// singlesOf returns the singles of one key, the one that ends first first.
func (s *State) singlesOf(name, key string) []rulespec.Override {
	return without(ruleset.Overrides(s.Rules.Get(name), key), ruleset.Overrides(s.written(name), key))
}

// singles returns those of a rule key by key, with patterns in their order.
func (s *State) singles(name string) [][]rulespec.Override {
	rule := s.Rules.Get(name)
	var all [][]rulespec.Override
	for _, key := range slices.Concat(ruleset.ChangedKeys(s.written(name), rule), ruleset.Patterns(rule)) {
		if singles := s.singlesOf(name, key); len(singles) > 0 {
			all = append(all, singles)
		}
	}
	return all
}

// sameAs reports whether two states hold the same, whatever their revisions.
func (s *State) sameAs(other *State) bool {
	return ruleset.Digest(s.Rules) == ruleset.Digest(other.Rules) &&
		ruleset.Digest(s.File) == ruleset.Digest(other.File) &&
		ruleset.Digest(s.applied) == ruleset.Digest(other.applied)
}

// at returns the state without the overrides that have expired by now.
// Expiry needs no write, so it goes on while etcd is down.
func (s *State) at(now time.Time) (*State, error) {
	var changed []*rules.Rule
	for rule := range s.Rules.All() {
		if !rulespec.Ended(ruleset.FirstEnd(rule), now) {
			continue
		}
		var put []rulespec.Override
		var remove []string
		for _, key := range ruleset.EndedKeys(rule, now) {
			left := unexpired(ruleset.Overrides(rule, key), now)
			if len(left) == 0 {
				left = unexpired(ruleset.Overrides(s.written(rule.Name), key), now)
			}
			if len(left) == 0 {
				remove = append(remove, key)
			}
			put = append(put, left...)
		}
		rule, err := ruleset.WithOverrides(rule, put, remove)
		if err != nil {
			return nil, fmt.Errorf("expire overrides: %w", err)
		}
		changed = append(changed, rule)
	}
	next := *s
	var err error
	next.Rules, err = ruleset.With(s.Rules, changed, nil)
	return &next, err
}

// nextExpiry returns when the first override expires, or the zero time.
func (s *State) nextExpiry() time.Time {
	var next time.Time
	for rule := range s.Rules.All() {
		if end := ruleset.FirstEnd(rule); rulespec.CompareEnds(end, next) < 0 {
			next = end
		}
	}
	return next
}
