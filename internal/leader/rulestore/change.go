package rulestore

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

const (
	// maxDetails is how many lines describe the change of one rule.
	maxDetails = 200
	// The history keeps less of the description, though all of the change.
	historyRules   = 50
	historyDetails = 5
	historyLine    = 300 // bytes, so that a record always fits in etcd

	// severalAuthors is the author of a merged change that has more than one.
	severalAuthors = "(several)"
)

// Change says who changed what, and when.
type Change struct {
	// Revision is the one that the change made, or the current one if it made none.
	Revision int64 `json:"revision"`
	// FirstRevision is set if the history has merged the writes of overrides from there to Revision.
	FirstRevision int64     `json:"first_revision,omitempty"`
	Time          time.Time `json:"time"`
	Author        string    `json:"author"`
	Action        string    `json:"action"`
	// Rules is empty if the rules in force stayed as they were.
	Rules []RuleChange `json:"rules"`
	// MoreRules counts the changed rules that Rules leaves out.
	MoreRules int `json:"more_rules,omitempty"`
	// Notes say where the outcome is not what the edit's text says. The history does not keep them.
	Notes []string `json:"notes,omitempty"`
}

// RuleChange describes what happened to one rule.
type RuleChange struct {
	Name string `json:"name"`
	// Change is "added", "changed" or "removed".
	Change      string   `json:"change"`
	Details     []string `json:"details,omitempty"`
	MoreDetails int      `json:"more_details,omitempty"`
}

// abridged returns the change as the history keeps it.
func (c Change) abridged() Change {
	kept := slices.Clone(c.Rules[:min(len(c.Rules), historyRules)])
	c.Rules, c.MoreRules = kept, len(c.Rules)-len(kept)
	c.Notes = nil
	for i := range kept {
		kept[i].abridge()
	}
	return c
}

func (c *RuleChange) abridge() {
	kept := slices.Clone(c.Details[:min(len(c.Details), historyDetails)])
	c.Details, c.MoreDetails = kept, c.MoreDetails+len(c.Details)-len(kept)
	for i, line := range kept {
		if len(line) > historyLine {
			kept[i] = strings.ToValidUTF8(line[:historyLine], "") + "…"
		}
	}
}

func describe(before, after *rules.Set) []RuleChange {
	delta := ruleset.Diff(before, after)
	changes := make([]RuleChange, 0, len(delta.Changed)+len(delta.Removed))
	for _, d := range delta.Changed {
		changes = append(changes, describeRule(before.Get(d.Head.Name), after.Get(d.Head.Name), d))
	}
	for _, name := range delta.Removed {
		changes = append(changes, RuleChange{Name: name, Change: "removed"})
	}
	slices.SortFunc(changes, func(a, b RuleChange) int { return strings.Compare(a.Name, b.Name) })
	return changes
}

func describeRule(before, after *rules.Rule, d ruleset.RuleDelta) RuleChange {
	c := RuleChange{Name: after.Name, Change: "added"}
	var was map[string]string
	if before != nil {
		c.Change, was = "changed", fields(ruleset.Head(before))
	}
	is := fields(d.Head)
	names := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(is))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if was[name] != is[name] {
			c.Details = append(c.Details, name+": "+transition(before != nil, was[name], is[name], "default"))
		}
	}
	keys := slices.Clone(d.Removed)
	for _, o := range slices.Concat(d.Put, d.Patterns) {
		keys = append(keys, o.Key)
	}
	keys = slices.Compact(keys) // a key is named once for each of its overrides
	keys = append(keys, removedPatterns(before, after)...)
	for i, key := range keys {
		if len(c.Details) == maxDetails {
			c.MoreDetails = len(keys) - i
			break
		}
		if was, is := overrideText(before, key), overrideText(after, key); was != is {
			c.Details = append(c.Details, fmt.Sprintf("override %q: %s", key, transition(before != nil, was, is, "none")))
		}
	}
	if len(c.Details) == 0 {
		c.Details = []string{"the order of the patterns"}
	}
	return c
}

func removedPatterns(before, after *rules.Rule) []string {
	if before == nil {
		return nil
	}
	kept := make(map[string]bool)
	for _, key := range ruleset.Patterns(after) {
		kept[key] = true
	}
	return slices.DeleteFunc(ruleset.Patterns(before), func(key string) bool { return kept[key] })
}

func transition(existed bool, was, is, unset string) string {
	if !existed {
		return is
	}
	return cmp.Or(was, unset) + " -> " + cmp.Or(is, unset)
}

// fields returns the text of each field that is set, by its name in the file.
func fields(head rulespec.Rule) map[string]string {
	var raw map[string]json.RawMessage
	encoded, _ := json.Marshal(head) // a head holds only strings, booleans and counts
	_ = json.Unmarshal(encoded, &raw)
	delete(raw, "name")
	texts := make(map[string]string, len(raw))
	for name, value := range raw {
		texts[name] = strings.Trim(string(value), `"`)
	}
	return texts
}

func overrideText(rule *rules.Rule, key string) string {
	var texts []string
	for _, o := range ruleset.Overrides(rule, key) {
		texts = append(texts, o.String())
	}
	return strings.Join(texts, ", then ")
}
