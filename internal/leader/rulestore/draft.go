package rulestore

import (
	"fmt"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// draft collects what an edit does to a state.
type draft struct {
	*State // before the edit
	now    time.Time

	inForce, asWritten replacements
	file               *rules.Set
	notes              []string
}

func newDraft(before *State, now time.Time) *draft {
	return &draft{State: before, now: now, file: before.File}
}

// replacements are changes to a set of rules.
type replacements struct {
	put    []*rules.Rule
	remove []string
}

// put sets the rule in force, and leaves how it was written alone.
func (d *draft) put(rule *rules.Rule) { d.inForce.put = append(d.inForce.put, rule) }

func (d *draft) remove(name string) {
	d.inForce.remove = append(d.inForce.remove, name)
	d.write(name, nil)
}

// write records how a rule that is not the file's was written.
func (d *draft) write(name string, rule *rules.Rule) {
	switch {
	case ruleset.OverrideCount(rule) > 0:
		d.asWritten.put = append(d.asWritten.put, rule)
	case d.applied.Get(name) != nil:
		d.asWritten.remove = append(d.asWritten.remove, name)
	}
}

// replace puts a rule in force exactly as it is.
func (d *draft) replace(rule *rules.Rule) error {
	written, err := withoutSingles(rule, d.singles(rule.Name))
	d.put(rule)
	d.write(rule.Name, written)
	return err
}

// merge puts a rule in force with the singles that it has now.
func (d *draft) merge(rule *rules.Rule) error {
	singles := d.singles(rule.Name)
	written, err := withoutSingles(rule, singles)
	if err != nil {
		return err
	}
	merged, kept, err := withSingles(rule, survivors(singles, d.written(rule.Name), written, d.now))
	if err != nil {
		return err
	}
	if kept > 0 {
		d.notes = append(d.notes, fmt.Sprintf(
			"rule %q keeps the overrides that were set one by one (%d); an apply with prune deletes them", rule.Name, kept))
	}
	d.put(merged)
	d.write(rule.Name, written)
	return nil
}

// putFileRule puts a rule of the file in force, under the singles that it has.
func (d *draft) putFileRule(rule *rules.Rule) error {
	merged, _, err := withSingles(rule, d.singles(rule.Name))
	d.put(merged)
	return err
}

// result returns the state after the edit, expired overrides included.
func (d *draft) result() (*State, error) {
	inForce, err := ruleset.With(d.Rules, d.inForce.put, d.inForce.remove)
	if err != nil {
		return nil, err
	}
	applied, err := ruleset.With(d.applied, d.asWritten.put, d.asWritten.remove)
	return &State{Revision: d.Revision, Rules: inForce, File: d.file, applied: applied}, err
}
