package rulestore

import (
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

// Edit is a change that can be tried on any state. When another change comes
// first, the store tries it again on the newer one.
type Edit struct {
	action string
	apply  func(*draft) error
}

// The actions that the history tells apart. It stores these words.
const (
	setOverride    = "set override"
	deleteOverride = "delete override"
	readFile       = "read the rules file"
	rollBackTo     = "roll back to "
)

// PutRule creates a rule, or replaces it and its overrides.
func PutRule(rule *rules.Rule, expected Version) Edit {
	return Edit{"put rule", func(d *draft) error {
		if err := d.checkRule(rule.Name, expected); err != nil {
			return err
		}
		if RuleVersion(rule) == RuleVersion(d.Rules.Get(rule.Name)) {
			return nil
		}
		return d.replace(rule)
	}}
}

// DeleteRule removes a rule and its overrides.
func DeleteRule(name string, expected Version) Edit {
	return Edit{"delete rule", func(d *draft) error {
		if d.Rules.Get(name) == nil {
			return NoSuchRule(name)
		}
		d.remove(name)
		return d.checkRule(name, expected)
	}}
}

func (s *State) checkRule(name string, expected Version) error {
	if s.OwnedByFile(name) {
		return ownedByFile(name)
	}
	return expected.check(RuleVersion(s.Rules.Get(name)), fmt.Sprintf("rule %q", name))
}

// PutOverride sets one override, also on a rule of the file. Those that the key
// has come back when it expires, if they end later.
func PutOverride(name string, o rulespec.Override, expected Version) Edit {
	return Edit{setOverride, func(d *draft) error {
		if rulespec.Ended(o.Expires, d.now) {
			return &rules.Error{Rule: name, Field: "expires", Cause: o.Expires.Format(time.RFC3339) + " has already passed"}
		}
		if d.Rules.Get(name) == nil {
			return NoSuchRule(name)
		}
		present := ruleset.Overrides(d.Rules.Get(name), o.Key)
		return d.setOverrides(name, o.Key, cover([]rulespec.Override{o}, present), expected)
	}}
}

// DeleteOverride ends the override that is in force for a key. What it hid comes back.
func DeleteOverride(name, key string, expected Version) Edit {
	return Edit{deleteOverride, func(d *draft) error {
		if d.Rules.Get(name) == nil {
			return NoSuchRule(name)
		}
		present := ruleset.Overrides(d.Rules.Get(name), key)
		if len(present) == 0 {
			return NoSuchOverride(name, key)
		}
		ended, left := present[:1], present[1:]
		if d.OverrideOwnedByFile(name, ended[0]) {
			return refuse(ErrOwnedByFile,
				"override %q of rule %q belongs to the leader's --rules file: remove it there, or set another over it", key, name)
		}
		written := ruleset.Overrides(d.written(name), key)
		if slices.Contains(written, ended[0]) {
			written = without(written, ended)
			rule, err := withOverridesOf(d.written(name), key, written)
			if err != nil {
				return err
			}
			d.write(name, rule)
		}
		if len(without(left, written)) == 0 {
			left = unexpired(written, d.now)
		}
		return d.setOverrides(name, key, left, expected)
	}}
}

func (d *draft) setOverrides(name, key string, overrides []rulespec.Override, expected Version) error {
	rule := d.Rules.Get(name)
	edited, err := withOverridesOf(rule, key, overrides)
	if err != nil {
		return err
	}
	d.put(edited)
	return expected.check(OverrideVersion(rule, key), fmt.Sprintf("override %q of rule %q", key, name))
}

// withOverridesOf gives a key exactly these overrides, which may be none.
func withOverridesOf(rule *rules.Rule, key string, overrides []rulespec.Override) (*rules.Rule, error) {
	if len(overrides) == 0 {
		return ruleset.WithOverrides(rule, nil, []string{key})
	}
	return ruleset.WithOverrides(rule, overrides, nil)
}

// Scope is the part of the rules that a large edit works on.
type Scope struct {
	// Prefixes confine it to the rules whose names start with one; none means all.
	Prefixes []string
	// Expected is the SetVersion of those rules, or Any.
	Expected Version
}

func (sc Scope) version(s *State) Version {
	return SetVersion(ruleset.WithPrefix(s.Rules, sc.Prefixes...))
}

func (sc Scope) of(s *State) (*rules.Set, error) {
	within := ruleset.WithPrefix(s.Rules, sc.Prefixes...)
	return within, sc.Expected.check(SetVersion(within), "the set of rules")
}

// Apply creates or replaces each rule of set, all at once, and keeps the
// overrides that were set one by one. With prune it deletes those, and the
// scope's other rules except the file's. A rule of the file may be in set only
// as it already is, so that an export can be edited and applied.
func Apply(set *rules.Set, prune bool, scope Scope) Edit {
	return Edit{"apply", func(d *draft) error {
		within, err := scope.of(d.State)
		if err != nil {
			return err
		}
		for rule := range set.All() {
			if err := d.applyRule(rule, prune); err != nil {
				return err
			}
		}
		for rule := range within.All() {
			if prune && set.Get(rule.Name) == nil && !d.OwnedByFile(rule.Name) {
				d.remove(rule.Name)
			}
		}
		return nil
	}}
}

func (d *draft) applyRule(rule *rules.Rule, prune bool) error {
	version := RuleVersion(rule)
	switch {
	case version == RuleVersion(d.Rules.Get(rule.Name)), version == RuleVersion(d.File.Get(rule.Name)):
		return nil
	case d.OwnedByFile(rule.Name):
		return ownedByFile(rule.Name)
	case prune:
		return d.replace(rule)
	}
	return d.merge(rule)
}

// syncFile makes file the rules file. Nil leaves the last one's rules to the API.
func syncFile(file *rules.Set) Edit {
	return Edit{readFile, func(d *draft) error {
		d.file = file
		for was, is := range ruleset.Changes(d.File, file) {
			switch {
			case file == nil:
				d.write(was.Name, was)
			case is == nil:
				d.remove(was.Name)
			default:
				d.write(is.Name, nil)
				if err := d.putFileRule(is); err != nil {
					return err
				}
			}
		}
		return nil
	}}
}
