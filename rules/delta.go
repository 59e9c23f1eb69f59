package rules

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrWrongBase means that a Delta was applied to another set than the one it
// was made from. The cure is a Delta from nil, applied to nil.
var ErrWrongBase = errors.New("the change was made for other rules than these")

const deltaFormat = 1

// Delta turns one set into another. Its size follows what changed.
type Delta struct {
	// From and To are the digests of the two sets.
	From uint64 `json:"from"`
	To   uint64 `json:"to"`
	// Removed names the rules that go.
	Removed []string `json:"removed,omitempty"`
	// Changed holds the rules that are new or differ, in name order.
	Changed []RuleDelta `json:"changed,omitempty"`
}

// RuleDelta turns one rule, or none, into another of the same name.
type RuleDelta struct {
	// Head is the new rule without its overrides.
	Head Spec `json:"head"`
	// Put and Removed are the exact overrides that differ, in key order.
	Put     []OverrideSpec `json:"put,omitempty"`
	Removed []string       `json:"removed,omitempty"`
	// Patterns replace all but the first KeepFirst and the last KeepLast patterns.
	Patterns  []OverrideSpec `json:"patterns,omitempty"`
	KeepFirst int            `json:"keep_first,omitempty"`
	KeepLast  int            `json:"keep_last,omitempty"`
}

// Empty reports whether the delta changes nothing.
func (d Delta) Empty() bool { return len(d.Removed) == 0 && len(d.Changed) == 0 }

// Diff returns the Delta that turns before, which may be nil, into after.
func Diff(before, after *Set) Delta {
	d := Delta{From: before.Digest(), To: after.Digest()}
	if before == after {
		return d
	}
	for rule := range before.All() {
		if after.Get(rule.Name) == nil {
			d.Removed = append(d.Removed, rule.Name)
		}
	}
	for rule := range after.All() {
		switch old := before.Get(rule.Name); {
		case old == nil:
			d.Changed = append(d.Changed, diffRule(&Rule{}, rule))
		case old != rule && old.digest != rule.digest:
			d.Changed = append(d.Changed, diffRule(old, rule))
		}
	}
	return d
}

func diffRule(before, after *Rule) RuleDelta {
	d := RuleDelta{Head: after.Head()}
	kept := 0
	for key, o := range after.exact {
		old, ok := before.exact[key]
		if ok {
			kept++
		}
		if !ok || !old.equal(o) {
			d.Put = append(d.Put, o.written())
		}
	}
	if kept < len(before.exact) {
		for key := range before.exact {
			if _, ok := after.exact[key]; !ok {
				d.Removed = append(d.Removed, key)
			}
		}
	}
	slices.SortFunc(d.Put, func(a, b OverrideSpec) int { return strings.Compare(a.Key, b.Key) })
	slices.Sort(d.Removed)

	was, is := before.patterns, after.patterns
	for len(was) > 0 && len(is) > 0 && was[0].equal(is[0]) {
		was, is, d.KeepFirst = was[1:], is[1:], d.KeepFirst+1
	}
	for len(was) > 0 && len(is) > 0 && was[len(was)-1].equal(is[len(is)-1]) {
		was, is, d.KeepLast = was[:len(was)-1], is[:len(is)-1], d.KeepLast+1
	}
	d.Patterns = writtenOverrides(is)
	return d
}

// Apply returns the set that d leads to. Rules that d leaves alone keep their
// *Rule. Everything in d is checked as Parse would check it.
func (s *Set) Apply(d Delta) (*Set, error) {
	if d.From != s.Digest() {
		return nil, ErrWrongBase
	}
	if s != nil && d.Empty() && d.To == d.From {
		return s, nil
	}
	put := make([]*Rule, len(d.Changed))
	for i, change := range d.Changed {
		var err *Error
		if put[i], err = change.apply(s.Get(change.Head.Name)); err != nil {
			return nil, err
		}
	}
	next, err := s.With(put, d.Removed)
	if err != nil {
		return nil, err
	}
	if next.digest != d.To {
		return nil, errors.New("the change does not lead to the rules it names: it is damaged")
	}
	return next, nil
}

func (d RuleDelta) apply(old *Rule) (*Rule, *Error) {
	base, err := compile(d.Head)
	if err != nil {
		return nil, err
	}
	if old == nil {
		old = base
	}
	if d.KeepFirst < 0 || d.KeepLast < 0 || d.KeepFirst > len(old.patterns)-d.KeepLast {
		return nil, mistake("overrides", "the change keeps patterns that do not exist").inRule(base.Name)
	}
	put := slices.Concat(d.Put, writtenOverrides(old.patterns[:d.KeepFirst]), d.Patterns,
		writtenOverrides(old.patterns[len(old.patterns)-d.KeepLast:]))
	if base.Limit.Kind == old.Limit.Kind && base.head.Timezone == old.head.Timezone &&
		base.head.TargetLatency == old.head.TargetLatency {
		// All that overrides inherit is as it was, so they need no compiling.
		base.exact, base.exactSum, base.size = old.exact, old.exactSum, old.size
		for _, o := range old.patterns {
			base.size -= o.size()
		}
		return base.withOverrides(put, d.Removed)
	}
	gone := make(map[string]bool, len(d.Removed)+len(d.Put))
	for _, key := range d.Removed {
		gone[key] = true
	}
	for _, o := range d.Put {
		gone[o.Key] = true
	}
	for key, o := range old.exact {
		if !gone[key] {
			put = append(put, o.written())
		}
	}
	return base.withOverrides(put, nil)
}

// plainDelta is a Delta without its methods.
type plainDelta Delta

// MarshalBinary encodes the delta behind a format version.
func (d Delta) MarshalBinary() ([]byte, error) {
	body, err := json.Marshal(plainDelta(d))
	if err != nil {
		return nil, fmt.Errorf("encode a change of rules: %w", err)
	}
	return append([]byte{deltaFormat}, body...), nil
}

// UnmarshalBinary decodes what MarshalBinary wrote.
func (d *Delta) UnmarshalBinary(data []byte) error {
	if len(data) == 0 || data[0] != deltaFormat {
		return fmt.Errorf("decode a change of rules: it is not in format %d", deltaFormat)
	}
	*d = Delta{}
	if err := json.Unmarshal(data[1:], (*plainDelta)(d)); err != nil {
		return fmt.Errorf("decode a change of rules: %w", err)
	}
	return nil
}
