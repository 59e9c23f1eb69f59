package rulestore

import (
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// maxNotes is how many notes an edit or a check of a file gives.
const maxNotes = 20

// Notes names the overrides in some rules that have expired by now.
func Notes(set *rules.Set, now time.Time) []string { return firstNotes(expiredNotes(set, now)) }

func expiredNotes(set *rules.Set, now time.Time) []string {
	var notes []string
	for rule := range set.All() {
		keys := ruleset.EndedKeys(rule, now)
		slices.Sort(keys)
		for _, key := range keys {
			o, _ := ruleset.Override(rule, key)
			notes = append(notes, fmt.Sprintf("rule %q: override %q expired at %s, so it is left out",
				rule.Name, key, o.Expires.Format(time.RFC3339)))
		}
	}
	return notes
}

func firstNotes(notes []string) []string {
	if len(notes) <= maxNotes {
		return notes
	}
	return append(slices.Clone(notes[:maxNotes]), fmt.Sprintf("and %d more notes", len(notes)-maxNotes))
}
