package rules

import (
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ration-limiter/ration/internal/ruleset/compiled"
)

const (
	// MaxRules is the most rules in a set.
	MaxRules = 50_000
	// MaxOverrides is the most overrides in a set, over all its rules.
	MaxOverrides = 250_000
	// MaxBytes is the largest rules file, and roughly the largest set.
	MaxBytes = 32 << 20
)

// Set is an immutable collection of rules. A nil *Set is an empty one.
type Set struct {
	byName  map[string]*Rule
	summary compiled.Summary[Rule]
}

// with returns a copy of the set without the rules named in remove and with
// those in put, which replace any of the same name.
func (s *Set) with(put []*Rule, remove []string) (*Set, *Error) {
	next := &Set{byName: make(map[string]*Rule, len(put))}
	if s.Len() > 0 {
		next.byName = maps.Clone(s.byName)
	}
	for _, name := range remove {
		delete(next.byName, name)
	}
	for _, rule := range put {
		next.byName[rule.Name] = rule
	}
	var err *Error
	if len(remove) == 0 && s.onlyRetunes(put) {
		next.summary.Sorted, next.summary.Domains = s.sortedWith(put), s.summary.Domains
	} else {
		next.summary.Sorted = slices.SortedFunc(maps.Values(next.byName), compareNames)
		next.summary.Domains, err = indexDescriptors(next.summary.Sorted)
	}
	if err != nil {
		return nil, err
	}
	var size extent
	for _, rule := range next.summary.Sorted {
		if err := size.add(rule); err != nil {
			return nil, err
		}
		next.summary.Digest += rule.body.Digest
	}
	next.summary.Overrides = size.overrides
	return next, nil
}

func compareNames(a, b *Rule) int { return strings.Compare(a.Name, b.Name) }

// onlyRetunes reports whether each rule replaces one with the same descriptor,
// as the write of an override does. Then nothing needs sorting or indexing.
func (s *Set) onlyRetunes(put []*Rule) bool {
	for _, rule := range put {
		old := s.Get(rule.Name)
		if old == nil || !reflect.DeepEqual(old.body.Head.Envoy, rule.body.Head.Envoy) {
			return false
		}
	}
	return len(put) > 0
}

func (s *Set) sortedWith(replacements []*Rule) []*Rule {
	sorted := slices.Clone(s.summary.Sorted)
	for _, rule := range replacements {
		i, _ := slices.BinarySearchFunc(sorted, rule, compareNames)
		sorted[i] = rule
	}
	return sorted
}

// extent is how much of a set's room some rules take.
type extent struct{ rules, overrides, bytes int }

// add counts a rule, and fails if a set has no room for it.
func (e *extent) add(rule *Rule) *Error {
	e.rules++
	e.overrides += rule.body.Overrides.Count()
	e.bytes += rule.body.Size()
	switch {
	case e.rules > MaxRules:
		return mistake("", "there are more than %d rules", MaxRules)
	case e.overrides > MaxOverrides:
		return mistake("", "there are more than %d overrides", MaxOverrides)
	case e.bytes > MaxBytes:
		return mistake("", "the rules and their overrides take more than %d MiB", MaxBytes>>20)
	}
	return nil
}

// Get returns the rule of that name, or nil.
func (s *Set) Get(name string) *Rule {
	if s == nil {
		return nil
	}
	return s.byName[name]
}

// All yields the rules in name order.
func (s *Set) All() iter.Seq[*Rule] {
	if s == nil {
		return slices.Values([]*Rule(nil))
	}
	return slices.Values(s.summary.Sorted)
}

// Len returns the number of rules.
func (s *Set) Len() int {
	if s == nil {
		return 0
	}
	return len(s.summary.Sorted)
}
