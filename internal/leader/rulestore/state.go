package rulestore

import (
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

// State is the rules at one revision. It is immutable.
type State struct {
	// Revision counts the changes since the store was empty.
	Revision int64
	// Rules are the rules in force.
	Rules *rules.Set
	// File is the rules file as it was last stored. Each of its rules is in
	// Rules too, with whatever overrides the API has added.
	File *rules.Set
}

// OwnedByFile reports whether the rules file defines the rule.
func (s *State) OwnedByFile(rule string) bool { return s.File.Get(rule) != nil }

// FileOverride returns what the rules file says about a key, unless that has expired.
func (s *State) FileOverride(rule, key string, now time.Time) (rulespec.Override, bool) {
	if !s.OwnedByFile(rule) {
		return rulespec.Override{}, false
	}
	o, ok := ruleset.Override(s.File.Get(rule), key)
	return o, ok && !expired(o, now)
}

func expired(o rulespec.Override, now time.Time) bool {
	return !o.Expires.IsZero() && !o.Expires.After(now)
}

// at returns the state without the overrides that have expired by now, and when
// the next one will. Expiry needs no write, so it goes on while etcd is down.
func (s *State) at(now time.Time) (state *State, next time.Time, err error) {
	var changed []*rules.Rule
	for rule := range s.Rules.All() {
		var restore []rulespec.Override
		ended := ruleset.EndedKeys(rule, now)
		for _, key := range ended {
			left := slices.DeleteFunc(ruleset.Overrides(rule, key), func(o rulespec.Override) bool { return expired(o, now) })
			if beneath, ok := s.FileOverride(rule.Name, key, now); ok && len(left) == 0 {
				left = append(left, beneath)
			}
			restore = append(restore, left...)
		}
		if len(ended) > 0 {
			for _, o := range restore {
				ended = slices.DeleteFunc(ended, func(key string) bool { return key == o.Key })
			}
			if rule, err = ruleset.WithOverrides(rule, restore, ended); err != nil {
				return nil, next, fmt.Errorf("expire overrides: %w", err)
			}
			changed = append(changed, rule)
		}
		if end := ruleset.FirstEnd(rule); rulespec.CompareEnds(end, next) < 0 {
			next = end
		}
	}
	if len(changed) == 0 {
		return s, next, nil
	}
	set, err := ruleset.With(s.Rules, changed, nil)
	return &State{Revision: s.Revision, Rules: set, File: s.File}, next, err
}

// added returns the overrides that the API has put on a rule of the file.
func (s *State) added(name string) []rulespec.Override {
	fromFile, inForce := s.File.Get(name), s.Rules.Get(name)
	if fromFile == nil || inForce == nil || ruleset.RuleDigest(fromFile) == ruleset.RuleDigest(inForce) {
		return nil
	}
	written := make(map[rulespec.Override]bool, ruleset.OverrideCount(fromFile))
	for _, o := range ruleset.Spec(fromFile).Overrides {
		written[o] = true
	}
	var added []rulespec.Override
	for _, o := range ruleset.Spec(inForce).Overrides {
		if !written[o] {
			added = append(added, o)
		}
	}
	return added
}

// withAdded puts the API's overrides on a rule of the file. It drops those of
// another kind than the rule now is, since the file must win.
func withAdded(rule *rules.Rule, added []rulespec.Override) (*rules.Rule, error) {
	if len(added) == 0 {
		return rule, nil
	}
	bare, err := ruleset.Compile(ruleset.Head(rule))
	if err != nil {
		return nil, err
	}
	var fitting []rulespec.Override
	for _, o := range added {
		if _, err := ruleset.WithOverrides(bare, []rulespec.Override{o}, nil); err == nil {
			fitting = append(fitting, o)
		}
	}
	return ruleset.WithOverrides(rule, fitting, nil)
}
