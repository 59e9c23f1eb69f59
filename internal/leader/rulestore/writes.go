package rulestore

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

// This file finds what writes of overrides did, and does the same to another version of their rule.

// overrideWrite is what a change did to the overrides of one key.
type overrideWrite struct {
	key string
	// set and ended are singles. The deleted ones had been written with the rule.
	set, ended, deleted []rulespec.Override
}

// overrideWrites lists them by rule, oldest first.
type overrideWrites map[string][]overrideWrite

func (all overrideWrites) add(before, after *State) {
	for was, is := range ruleset.Changes(before.Rules, after.Rules) {
		if was != nil && is != nil {
			all[is.Name] = append(all[is.Name], writesBetween(before, after, is.Name)...)
		}
	}
}

// followRollback keeps the writes that a rollback has undone from coming back.
func (all overrideWrites) followRollback(before, after *State) {
	for name, writes := range all {
		keys := make(map[string]bool)
		for i, w := range writes {
			keys[w.key] = true
			writes[i].deleted = without(w.deleted, ruleset.Overrides(after.written(name), w.key))
		}
		for _, w := range writesBetween(before, after, name) {
			if keys[w.key] {
				// All are set again, since one that came back may belong beneath the others.
				again := overrideWrite{key: w.key, set: after.singlesOf(name, w.key), ended: before.singlesOf(name, w.key)}
				all[name] = append(all[name], again)
			}
		}
	}
}

// writesBetween gives the last pattern first, since each new one goes before the others.
func writesBetween(before, after *State, name string) []overrideWrite {
	was, is := before.Rules.Get(name), after.Rules.Get(name)
	if was == nil || is == nil || RuleVersion(was) == RuleVersion(is) {
		return nil
	}
	keys := slices.Concat(ruleset.ChangedKeys(was, is), ruleset.Patterns(is), removedPatterns(was, is))
	var writes []overrideWrite
	for _, key := range slices.Backward(keys) {
		if !differAt(key, was, is) {
			continue
		}
		had, has := before.singlesOf(name, key), after.singlesOf(name, key)
		deleted := without(ruleset.Overrides(before.written(name), key), ruleset.Overrides(after.written(name), key))
		writes = append(writes, overrideWrite{key: key, set: without(has, had), ended: without(had, has), deleted: deleted})
	}
	return writes
}

func differAt(key string, a, b *rules.Rule) bool {
	return !slices.Equal(ruleset.Overrides(a, key), ruleset.Overrides(b, key))
}

// showsIn reports whether the rule has any override that was set.
func (w overrideWrite) showsIn(rule *rules.Rule) bool {
	return len(without(w.set, ruleset.Overrides(rule, w.key))) < len(w.set)
}

// countKeys counts the keys that have a chosen write.
func countKeys(writes []overrideWrite, chosen func(overrideWrite) bool) int {
	keys := make(map[string]bool)
	for _, w := range writes {
		if chosen(w) {
			keys[w.key] = true
		}
	}
	return len(keys)
}

// layers are a rule as it is in force and as it was written, which may be nil.
type layers struct {
	inForce, written *rules.Rule
	ofFile           bool
}

// after returns the rule after some writes. It drops overrides of another kind than the rule.
func (l layers) after(writes []overrideWrite, now time.Time) (_ layers, err error) {
	if len(writes) == 0 {
		return l, nil
	}
	fits := ruleset.Fits(l.inForce)
	for _, w := range writes {
		written := ruleset.Overrides(l.written, w.key)
		singles := without(ruleset.Overrides(l.inForce, w.key), slices.Concat(written, w.ended))
		left := without(written, w.deleted)
		if len(left) < len(written) && !l.ofFile {
			written = left
			l.written, err = withOverridesOf(l.written, w.key, written)
			if err != nil {
				return l, err
			}
		}
		all := cover(where(unexpired(w.set, now), fits), cover(singles, written))
		l.inForce, err = withOverridesOf(l.inForce, w.key, endingLast(all))
		if err != nil {
			return l, err
		}
	}
	return l, nil
}
