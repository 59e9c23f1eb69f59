package rules

import (
	"iter"
	"maps"
	"slices"
	"strings"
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
	byName    map[string]*Rule
	sorted    []*Rule
	domains   map[string]*descriptorNode
	digest    uint64
	overrides int
}

// NewSet compiles rules into a set.
func NewSet(specs ...Spec) (*Set, error) {
	byName := make(map[string]*Rule, len(specs))
	for _, spec := range specs {
		rule, err := compile(spec)
		if err != nil {
			return nil, err
		}
		if byName[rule.Name] != nil {
			return nil, mistake("name", "is used twice").inRule(rule.Name)
		}
		byName[rule.Name] = rule
	}
	return newSet(byName)
}

// With returns a copy of the set without the rules named in remove and with
// those in put, which replace any of the same name.
func (s *Set) With(put []*Rule, remove []string) (*Set, error) {
	byName := make(map[string]*Rule, s.Len()+len(put))
	if s != nil {
		maps.Copy(byName, s.byName)
	}
	for _, name := range remove {
		delete(byName, name)
	}
	for _, rule := range put {
		byName[rule.Name] = rule
	}
	return newSet(byName)
}

// WithPrefix returns the rules whose name starts with one of the prefixes.
// With no prefixes it returns the whole set.
func (s *Set) WithPrefix(prefixes ...string) *Set {
	if s == nil || len(prefixes) == 0 {
		return s
	}
	byName := make(map[string]*Rule)
	for _, prefix := range prefixes {
		first, _ := slices.BinarySearchFunc(s.sorted, prefix, func(r *Rule, name string) int {
			return strings.Compare(r.Name, name)
		})
		for _, rule := range s.sorted[first:] {
			if !strings.HasPrefix(rule.Name, prefix) {
				break
			}
			byName[rule.Name] = rule
		}
	}
	part, _ := newSet(byName) // part of a valid set is valid
	return part
}

func newSet(byName map[string]*Rule) (*Set, error) {
	s := &Set{byName: byName}
	s.sorted = slices.SortedFunc(maps.Values(byName), func(a, b *Rule) int { return strings.Compare(a.Name, b.Name) })
	size := 0
	for _, rule := range s.sorted {
		s.digest += rule.digest
		s.overrides += rule.OverrideCount()
		size += rule.headSize + rule.size
	}
	switch {
	case len(byName) > MaxRules:
		return nil, mistake("", "there are %d rules; the most is %d", len(byName), MaxRules)
	case s.overrides > MaxOverrides:
		return nil, mistake("", "there are %d overrides; the most is %d", s.overrides, MaxOverrides)
	case size > MaxBytes:
		return nil, mistake("", "the rules and their overrides take more than %d MiB", MaxBytes>>20)
	}
	var err *Error
	if s.domains, err = indexDescriptors(s.sorted); err != nil {
		return nil, err
	}
	return s, nil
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
	return slices.Values(s.sorted)
}

// Len returns the number of rules.
func (s *Set) Len() int {
	if s == nil {
		return 0
	}
	return len(s.sorted)
}

// OverrideCount returns the number of overrides over all rules.
func (s *Set) OverrideCount() int {
	if s == nil {
		return 0
	}
	return s.overrides
}

// Digest identifies the set's content. It is the same in every process, however
// the rules were spelled or ordered, and 0 for the empty set.
func (s *Set) Digest() uint64 {
	if s == nil {
		return 0
	}
	return s.digest
}
