package rulestore

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

// This file works out how the overrides of one key lie over one another. Each
// list of them is in the order in which they end, which is that in which they apply.

// cover puts some overrides over others, which come back if they end later.
func cover(over, under []rulespec.Override) []rulespec.Override {
	if len(over) == 0 {
		return under
	}
	last := over[len(over)-1]
	return slices.Concat(over, where(under, func(o rulespec.Override) bool { return compareEnds(last, o) < 0 }))
}

func compareEnds(a, b rulespec.Override) int { return rulespec.CompareEnds(a.Expires, b.Expires) }

func where(list []rulespec.Override, keep func(rulespec.Override) bool) []rulespec.Override {
	return slices.DeleteFunc(slices.Clone(list), func(o rulespec.Override) bool { return !keep(o) })
}

func without(list, others []rulespec.Override) []rulespec.Override {
	return where(list, func(o rulespec.Override) bool { return !slices.Contains(others, o) })
}

func unexpired(list []rulespec.Override, now time.Time) []rulespec.Override {
	return where(list, func(o rulespec.Override) bool { return !rulespec.Ended(o.Expires, now) })
}

// endingLast returns as many as one key may have, since too many singles must not hold up their rule.
func endingLast(list []rulespec.Override) []rulespec.Override {
	return list[max(len(list)-rules.MaxOverridesOfKey, 0):]
}

// withSingles puts singles on a rule as it is written, and counts those that it
// adds. It drops those of another kind than the rule now is.
func withSingles(rule *rules.Rule, singles [][]rulespec.Override) (*rules.Rule, int, error) {
	if len(singles) == 0 {
		return rule, 0, nil
	}
	fits := ruleset.Fits(rule)
	var put []rulespec.Override
	added := 0
	for _, ofKey := range singles {
		written := ruleset.Overrides(rule, ofKey[0].Key)
		over := where(without(ofKey, written), fits)
		added += len(over)
		// A single that the rule repeats keeps its place among the others.
		merged := cover(over, written)
		merged = append(merged, where(without(ofKey, merged), fits)...)
		slices.SortFunc(merged, compareEnds)
		put = append(put, endingLast(merged)...)
	}
	rule, err := ruleset.WithOverrides(rule, put, nil)
	return rule, added, err
}

// withoutSingles returns a rule without the singles that it repeats, as an
// export does. They stay singles, so that another file does not delete them.
func withoutSingles(rule *rules.Rule, singles [][]rulespec.Override) (*rules.Rule, error) {
	var put []rulespec.Override
	var remove []string
	for _, ofKey := range singles {
		key := ofKey[0].Key
		left := without(ruleset.Overrides(rule, key), ofKey)
		if len(left) == 0 {
			remove = append(remove, key)
		}
		put = append(put, left...)
	}
	return ruleset.WithOverrides(rule, put, remove)
}

// survivors returns the singles that stay when a rule that was written as
// before is applied as after. Where the apply gives a key a new limit, that is
// the later word, so the singles that would hide it for good go.
func survivors(singles [][]rulespec.Override, before, after *rules.Rule, now time.Time) [][]rulespec.Override {
	var kept [][]rulespec.Override
	for _, ofKey := range singles {
		key := ofKey[0].Key
		fresh := without(unexpired(ruleset.Overrides(after, key), now), ruleset.Overrides(before, key))
		if len(fresh) > 0 {
			ofKey = where(ofKey, func(o rulespec.Override) bool { return compareEnds(o, fresh[0]) < 0 })
		}
		if len(ofKey) > 0 {
			kept = append(kept, ofKey)
		}
	}
	return kept
}
