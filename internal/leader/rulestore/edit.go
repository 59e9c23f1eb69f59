package rulestore

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

// The ways in which an edit is refused. A mistake in a rule is a *rules.Error.
var (
	ErrConflict    = errors.New("conflict")
	ErrNotFound    = errors.New("not found")
	ErrOwnedByFile = errors.New("owned by the rules file")
)

// refusal is an error of one of those kinds whose message stands alone.
type refusal struct {
	kind    error
	message string
}

func (r refusal) Error() string { return r.message }
func (r refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Sprintf(format, args...)}
}

// NoSuchRule returns the ErrNotFound for a rule.
func NoSuchRule(name string) error { return refuse(ErrNotFound, "there is no rule %q", name) }

// NoSuchOverride returns the ErrNotFound for an override.
func NoSuchOverride(rule, key string) error {
	return refuse(ErrNotFound, "rule %q has no override %q", rule, key)
}

func ownedByFile(name string) error {
	return refuse(ErrOwnedByFile, "rule %q belongs to the leader's --rules file: edit it there, or set an override", name)
}

// Version identifies the content that an edit expects to replace.
type Version string

const (
	// Absent expects that there is nothing to replace.
	Absent Version = ""
	// Any replaces whatever is there.
	Any Version = "*"
)

// SetVersion returns the version of a set of rules.
func SetVersion(set *rules.Set) Version { return versionOf(ruleset.Digest(set)) }

// RuleVersion returns the version of a rule with its overrides; Absent for nil.
func RuleVersion(rule *rules.Rule) Version {
	if rule == nil {
		return Absent
	}
	return versionOf(ruleset.RuleDigest(rule))
}

// OverrideVersion returns the version of an override, as Rule.Override returns it.
func OverrideVersion(o rulespec.Override) Version {
	text, _ := json.Marshal(o) // a compiled override has a valid time
	return versionOf(xxhash.Sum64(text))
}

func versionOf(digest uint64) Version { return Version(strconv.FormatUint(digest, 16)) }

func (expected Version) check(actual Version, what string) error {
	switch expected {
	case Any, actual:
		return nil
	case Absent:
		return refuse(ErrConflict, "%s already exists: to replace it, give its version, %s", what, actual)
	default:
		return refuse(ErrConflict, "someone else changed %s after you read it: read it again, then repeat your edit", what)
	}
}

// Edit is a change that can be tried on any state. When another change comes
// first, the store tries it again on the newer one.
type Edit struct {
	action string
	apply  func(s *State, now time.Time) (*State, error)
}

func (s *State) with(put []*rules.Rule, remove []string) (*State, error) {
	set, err := ruleset.With(s.Rules, put, remove)
	return &State{Rules: set, File: s.File}, err
}

// PutRule creates a rule, or replaces it and its overrides.
func PutRule(rule *rules.Rule, expected Version) Edit {
	return Edit{"put rule", func(s *State, _ time.Time) (*State, error) {
		if s.OwnedByFile(rule.Name) {
			return nil, ownedByFile(rule.Name)
		}
		if err := expected.check(RuleVersion(s.Rules.Get(rule.Name)), fmt.Sprintf("rule %q", rule.Name)); err != nil {
			return nil, err
		}
		return s.with([]*rules.Rule{rule}, nil)
	}}
}

// DeleteRule removes a rule and its overrides.
func DeleteRule(name string, expected Version) Edit {
	return Edit{"delete rule", func(s *State, _ time.Time) (*State, error) {
		switch {
		case s.Rules.Get(name) == nil:
			return nil, NoSuchRule(name)
		case s.OwnedByFile(name):
			return nil, ownedByFile(name)
		}
		if err := expected.check(RuleVersion(s.Rules.Get(name)), fmt.Sprintf("rule %q", name)); err != nil {
			return nil, err
		}
		return s.with(nil, []string{name})
	}}
}

// PutOverride sets one override, also on a rule of the file.
func PutOverride(name string, o rulespec.Override, expected Version) Edit {
	return Edit{"set override", func(s *State, now time.Time) (*State, error) {
		if expired(o, now) {
			return nil, &rules.Error{Rule: name, Field: "expires", Cause: o.Expires.Format(time.RFC3339) + " has already passed"}
		}
		return s.editOverride(name, o.Key, expected, []rulespec.Override{o}, nil)
	}}
}

// DeleteOverride removes one override. One of the file's that it hid comes back.
func DeleteOverride(name, key string, expected Version) Edit {
	return Edit{"delete override", func(s *State, now time.Time) (*State, error) {
		rule := s.Rules.Get(name)
		if rule == nil {
			return nil, NoSuchRule(name)
		}
		o, ok := ruleset.Override(rule, key)
		if !ok {
			return nil, NoSuchOverride(name, key)
		}
		beneath, hides := s.FileOverride(name, key, now)
		switch {
		case !hides:
			return s.editOverride(name, key, expected, nil, []string{key})
		case beneath == o:
			return nil, refuse(ErrOwnedByFile,
				"override %q of rule %q belongs to the leader's --rules file: remove it there, or set another over it", key, name)
		}
		return s.editOverride(name, key, expected, []rulespec.Override{beneath}, nil)
	}}
}

func (s *State) editOverride(name, key string, expected Version, put []rulespec.Override, remove []string) (*State, error) {
	rule, actual := s.Rules.Get(name), Absent
	if rule == nil {
		return nil, NoSuchRule(name)
	}
	if o, ok := ruleset.Override(rule, key); ok {
		actual = OverrideVersion(o)
	}
	edited, err := ruleset.WithOverrides(rule, put, remove)
	if err != nil {
		return nil, err
	}
	if err := expected.check(actual, fmt.Sprintf("override %q of rule %q", key, name)); err != nil {
		return nil, err
	}
	return s.with([]*rules.Rule{edited}, nil)
}

// Scope is the part of the rules that a large edit works on.
type Scope struct {
	// Prefixes confine it to the rules whose names start with one; none means all.
	Prefixes []string
	// Expected is the SetVersion of those rules, or Any.
	Expected Version
}

func (sc Scope) of(s *State) (*rules.Set, error) {
	within := ruleset.WithPrefix(s.Rules, sc.Prefixes...)
	return within, sc.Expected.check(SetVersion(within), "the set of rules")
}

// Apply creates or replaces each rule of set, all at once. With prune it also
// deletes the scope's other rules, except the file's. A rule of the file may be
// in set only as it already is, so that an export can be edited and applied.
func Apply(set *rules.Set, prune bool, scope Scope) Edit {
	return Edit{"apply", func(s *State, _ time.Time) (*State, error) {
		within, err := scope.of(s)
		if err != nil {
			return nil, err
		}
		var put []*rules.Rule
		for rule := range set.All() {
			version := RuleVersion(rule)
			switch {
			case version == RuleVersion(s.Rules.Get(rule.Name)), version == RuleVersion(s.File.Get(rule.Name)):
			case s.OwnedByFile(rule.Name):
				return nil, ownedByFile(rule.Name)
			default:
				put = append(put, rule)
			}
		}
		var remove []string
		for rule := range within.All() {
			if prune && set.Get(rule.Name) == nil && !s.OwnedByFile(rule.Name) {
				remove = append(remove, rule.Name)
			}
		}
		return s.with(put, remove)
	}}
}

// Rollback undoes what the API has changed in the scope since past, which comes
// from Store.At. What the rules file says stays as it is now.
func Rollback(past *State, scope Scope) Edit {
	return Edit{fmt.Sprintf("roll back to %d", past.Revision), func(s *State, _ time.Time) (*State, error) {
		within, err := scope.of(s)
		if err != nil {
			return nil, err
		}
		var put []*rules.Rule
		var remove []string
		for rule := range within.All() {
			if s.OwnedByFile(rule.Name) {
				if rule, err = withAdded(s.File.Get(rule.Name), past.added(rule.Name)); err != nil {
					return nil, err
				}
				put = append(put, rule)
			} else if past.Rules.Get(rule.Name) == nil {
				remove = append(remove, rule.Name)
			}
		}
		for rule := range ruleset.WithPrefix(past.Rules, scope.Prefixes...).All() {
			leftWithFile := past.OwnedByFile(rule.Name) && s.Rules.Get(rule.Name) == nil
			if !s.OwnedByFile(rule.Name) && !leftWithFile {
				put = append(put, rule)
			}
		}
		return s.with(put, remove)
	}}
}

// syncFile makes file the rules file. Nil leaves the last one's rules to the API.
func syncFile(file *rules.Set) Edit {
	return Edit{"read the rules file", func(s *State, _ time.Time) (*State, error) {
		if file == nil {
			return &State{Rules: s.Rules}, nil
		}
		var put []*rules.Rule
		for rule := range file.All() {
			if RuleVersion(rule) == RuleVersion(s.File.Get(rule.Name)) {
				continue
			}
			rule, err := withAdded(rule, s.added(rule.Name))
			if err != nil {
				return nil, err
			}
			put = append(put, rule)
		}
		var remove []string
		for rule := range s.File.All() {
			if file.Get(rule.Name) == nil {
				remove = append(remove, rule.Name)
			}
		}
		set, err := ruleset.With(s.Rules, put, remove)
		return &State{Rules: set, File: file}, err
	}}
}
