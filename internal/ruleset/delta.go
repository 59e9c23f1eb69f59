package ruleset

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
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
	Head rulespec.Rule `json:"head"`
	// Put and Removed are the exact overrides that differ, in key order.
	Put     []rulespec.Override `json:"put,omitempty"`
	Removed []string            `json:"removed,omitempty"`
	// Patterns replace all but the first KeepFirst and the last KeepLast patterns.
	Patterns  []rulespec.Override `json:"patterns,omitempty"`
	KeepFirst int                 `json:"keep_first,omitempty"`
	KeepLast  int                 `json:"keep_last,omitempty"`
}

// Empty reports whether the delta changes nothing.
func (d Delta) Empty() bool { return len(d.Removed) == 0 && len(d.Changed) == 0 }

// Diff returns the Delta that turns before, which may be nil, into after.
func Diff(before, after *rules.Set) Delta {
	d := Delta{From: Digest(before), To: Digest(after)}
	for was, is := range Changes(before, after) {
		if is == nil {
			d.Removed = append(d.Removed, was.Name)
		} else {
			d.Changed = append(d.Changed, diffRule(was, is))
		}
	}
	return d
}

// Changes yields the two versions of each rule that differs, in name order.
// The first is nil for a new rule, and the second for one that is gone.
func Changes(before, after *rules.Set) iter.Seq2[*rules.Rule, *rules.Rule] {
	return func(yield func(was, is *rules.Rule) bool) {
		left, right := access.Summary(before).Sorted, access.Summary(after).Sorted
		for len(left)+len(right) > 0 {
			var was, is *rules.Rule
			switch {
			case len(left) > 0 && len(right) > 0 && (left[0] == right[0] || left[0].Name == right[0].Name):
				was, is, left, right = left[0], right[0], left[1:], right[1:]
			case len(right) == 0 || len(left) > 0 && left[0].Name < right[0].Name:
				was, left = left[0], left[1:]
			default:
				is, right = right[0], right[1:]
			}
			if was != is && RuleDigest(was) != RuleDigest(is) && !yield(was, is) {
				return
			}
		}
	}
}

// ChangedKeys returns the exact keys whose overrides differ between two
// versions of a rule, in order. Either may be nil. If one was edited from the
// other, the time that this takes follows the edits and not the rule's size.
func ChangedKeys(before, after *rules.Rule) []string {
	return overridesOf(after).ChangedKeys(overridesOf(before))
}

// DifferOnlyInKeys reports whether every key but the ChangedKeys has the same
// limit under two versions of a rule.
func DifferOnlyInKeys(before, after *rules.Rule) bool {
	carries := func(rule *rules.Rule) bool { return access.Body(rule).Head.Envoy != nil }
	return before.Limit == after.Limit && carries(before) == carries(after) &&
		slices.EqualFunc(overridesOf(before).Patterns(), overridesOf(after).Patterns(), (*override).Equal)
}

func diffRule(before, after *rules.Rule) RuleDelta {
	d := RuleDelta{Head: Head(after)}
	for _, key := range ChangedKeys(before, after) {
		if o := overridesOf(after).Get(key); o != nil {
			d.Put = appendWritten(d.Put, o)
		} else {
			d.Removed = append(d.Removed, key)
		}
	}
	was, is := overridesOf(before).Patterns(), overridesOf(after).Patterns()
	for len(was) > 0 && len(is) > 0 && was[0].Equal(is[0]) {
		was, is = was[1:], is[1:]
		d.KeepFirst++
	}
	for len(was) > 0 && len(is) > 0 && was[len(was)-1].Equal(is[len(is)-1]) {
		was, is = was[:len(was)-1], is[:len(is)-1]
		d.KeepLast++
	}
	d.Patterns = appendWritten(nil, is...)
	return d
}

// Apply returns the set that d leads to. Rules that d leaves alone keep their
// *rules.Rule. Everything in d is checked as rules.Parse would check it.
func Apply(set *rules.Set, d Delta) (*rules.Set, error) {
	if d.From != Digest(set) {
		return nil, ErrWrongBase
	}
	if set != nil && d.Empty() && d.To == d.From {
		return set, nil
	}
	put := make([]*rules.Rule, len(d.Changed))
	for i, change := range d.Changed {
		var err error
		put[i], err = change.apply(set.Get(change.Head.Name))
		if err != nil {
			return nil, err
		}
	}
	next, err := With(set, put, d.Removed)
	if err != nil {
		return nil, err
	}
	if Digest(next) != d.To {
		return nil, errors.New("the change does not lead to the rules it names: it is damaged")
	}
	return next, nil
}

func (d RuleDelta) apply(old *rules.Rule) (*rules.Rule, error) {
	rule, err := Compile(d.Head)
	if err != nil {
		return nil, err
	}
	patterns := overridesOf(old).Patterns()
	if d.KeepFirst < 0 || d.KeepLast < 0 || d.KeepFirst > len(patterns)-d.KeepLast {
		return nil, fmt.Errorf("the change keeps patterns that do not exist in rule %q", rule.Name)
	}
	put, remove := slices.Clone(d.Put), d.Removed
	shared := old != nil && inheritAlike(old, rule)
	if shared {
		access.Body(rule).Overrides = *overridesOf(old)
	} else {
		put = appendWritten(put, d.untouched(old)...)
	}
	samePatterns := len(d.Patterns) == 0 && d.KeepFirst+d.KeepLast == len(patterns)
	if !shared || !samePatterns {
		remove = slices.Concat(remove, Patterns(old))
		put = appendWritten(put, patterns[:d.KeepFirst]...)
		put = append(put, d.Patterns...)
		put = appendWritten(put, patterns[len(patterns)-d.KeepLast:]...)
	}
	return WithOverrides(rule, put, remove)
}

// inheritAlike reports whether an override means the same in both rules.
func inheritAlike(a, b *rules.Rule) bool {
	x, y := &access.Body(a).Head, &access.Body(b).Head
	return a.Limit.Kind == b.Limit.Kind && x.Timezone == y.Timezone && x.TargetLatency == y.TargetLatency
}

// untouched returns the rule's exact overrides that the delta leaves alone.
func (d RuleDelta) untouched(old *rules.Rule) []*override {
	touched := make(map[string]bool, len(d.Removed)+len(d.Put))
	for _, key := range d.Removed {
		touched[key] = true
	}
	for _, o := range d.Put {
		touched[o.Key] = true
	}
	return slices.DeleteFunc(overridesOf(old).Exact(), func(o *override) bool { return touched[o.Key] })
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
