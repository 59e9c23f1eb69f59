package rulestore

import (
	"fmt"
	"time"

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
func (s *State) FileOverride(rule, key string, now time.Time) (rules.OverrideSpec, bool) {
	if !s.OwnedByFile(rule) {
		return rules.OverrideSpec{}, false
	}
	o, ok := s.File.Get(rule).Override(key)
	return o, ok && !expired(o, now)
}

func expired(o rules.OverrideSpec, now time.Time) bool {
	return !o.Expires.IsZero() && !o.Expires.After(now)
}

// at returns the state without the overrides that have expired by now, and when
// the next one will. Expiry needs no write, so it goes on while etcd is down.
func (s *State) at(now time.Time) (state *State, next time.Time, err error) {
	note := func(o rules.OverrideSpec) {
		if !o.Expires.IsZero() && (next.IsZero() || o.Expires.Before(next)) {
			next = o.Expires
		}
	}
	var changed []*rules.Rule
	for rule := range s.Rules.All() {
		var restore []rules.OverrideSpec
		var remove []string
		for _, o := range rule.Expiring() {
			if !expired(o, now) {
				note(o)
			} else if beneath, ok := s.FileOverride(rule.Name, o.Key, now); ok {
				restore = append(restore, beneath)
				note(beneath)
			} else {
				remove = append(remove, o.Key)
			}
		}
		if len(restore)+len(remove) > 0 {
			if rule, err = rule.WithOverrides(restore, remove); err != nil {
				return nil, next, fmt.Errorf("expire overrides: %w", err)
			}
			changed = append(changed, rule)
		}
	}
	if len(changed) == 0 {
		return s, next, nil
	}
	set, err := s.Rules.With(changed, nil)
	return &State{Revision: s.Revision, Rules: set, File: s.File}, next, err
}

// added returns the overrides that the API has put on a rule of the file.
func (s *State) added(name string) []rules.OverrideSpec {
	fromFile, inForce := s.File.Get(name), s.Rules.Get(name)
	if fromFile == nil || inForce == nil || fromFile.Digest() == inForce.Digest() {
		return nil
	}
	written := make(map[rules.OverrideSpec]bool, fromFile.OverrideCount())
	for _, o := range fromFile.Spec().Overrides {
		written[o] = true
	}
	var added []rules.OverrideSpec
	for _, o := range inForce.Spec().Overrides {
		if !written[o] {
			added = append(added, o)
		}
	}
	return added
}

// withAdded puts the API's overrides on a rule of the file. It drops those of
// another kind than the rule now is, since the file must win.
func withAdded(rule *rules.Rule, added []rules.OverrideSpec) (*rules.Rule, error) {
	if len(added) == 0 {
		return rule, nil
	}
	bare, err := rules.Compile(rule.Head())
	if err != nil {
		return nil, err
	}
	var fitting []rules.OverrideSpec
	for _, o := range added {
		if _, err := bare.WithOverrides([]rules.OverrideSpec{o}, nil); err == nil {
			fitting = append(fitting, o)
		}
	}
	return rule.WithOverrides(fitting, nil)
}
