package rulestore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// rollback is what the history holds after a revision, within a scope.
type rollback struct {
	scope      Scope
	past, head *State
	// undone are the writes of overrides before the first edit of rules, and kept are the others.
	undone, kept overrideWrites
}

// Rollback returns the edit that undoes what the API has changed in the scope
// after a revision. What the rules file says stays as it is now.
//
// Whoever undoes an edit of rules does not mean the overrides that were written
// one by one since, so those stay. The ones before any such edit are undone,
// since they are why that revision was chosen.
func (s *Store) Rollback(ctx context.Context, revision int64, scope Scope) (Edit, error) {
	b, err := s.journal.bounds(ctx)
	if err != nil {
		return Edit{}, err
	}
	state, err := s.stateAt(ctx, b, revision)
	if err != nil {
		return Edit{}, err
	}
	records, err := s.journal.records(ctx, b, revision, b.head.Revision)
	if err != nil {
		return Edit{}, err
	}
	r := rollback{scope: scope, past: &state.State, undone: overrideWrites{}, kept: overrideWrites{}}
	writes := r.undone
	for _, record := range records {
		before := &state.State
		state, err = s.journal.advance(ctx, b, state, record, s.journal.chunksOf(record))
		if err != nil {
			return Edit{}, err
		}
		switch {
		case record.writesOverrides():
			writes.add(before, &state.State)
		case record.Action != readFile && scope.version(before) != scope.version(&state.State):
			writes = r.kept
			if strings.HasPrefix(record.Action, rollBackTo) {
				writes.followRollback(before, &state.State)
			}
		}
	}
	r.head = &state.State
	return Edit{fmt.Sprint(rollBackTo, revision), r.apply}, nil
}

func (r *rollback) apply(d *draft) error {
	within, err := r.scope.of(d.State)
	if err != nil {
		return err
	}
	for rule := range within.All() {
		if err := r.restore(d, rule.Name); err != nil {
			return err
		}
	}
	for rule := range ruleset.WithPrefix(r.past.Rules, r.scope.Prefixes...).All() {
		if within.Get(rule.Name) != nil || r.past.OwnedByFile(rule.Name) {
			continue
		}
		if err := r.restore(d, rule.Name); err != nil {
			return err
		}
	}
	return nil
}

// restore takes one rule back, and writes the kept overrides on it again.
func (r *rollback) restore(d *draft, name string) (err error) {
	was := layers{r.past.Rules.Get(name), r.past.written(name), d.OwnedByFile(name)}
	if was.ofFile {
		was.written = d.File.Get(name)
		was.inForce, _, err = withSingles(was.written, r.past.singles(name))
		if err != nil {
			return err
		}
	}
	// Overrides may also have been written since the history was read.
	kept := slices.Concat(r.kept[name], writesBetween(r.head, d.State, name))
	if was.inForce == nil {
		d.remove(name)
		r.explain(d, name, kept, nil, nil)
		return nil
	}
	is, err := was.after(kept, d.now)
	if err != nil {
		return err
	}
	d.put(is.inForce)
	if !is.ofFile {
		d.write(name, is.written)
	}
	r.explain(d, name, kept, was.inForce, is.inForce)
	return nil
}

// explain notes what became of a rule's overrides. Was and is are the restored
// rule without and with the kept writes.
func (r *rollback) explain(d *draft, name string, kept []overrideWrite, was, is *rules.Rule) {
	note := func(format string, keys int) {
		if keys > 0 {
			d.notes = append(d.notes, fmt.Sprintf(format, name, keys))
		}
	}
	present := d.Rules.Get(name)
	note("rule %q: the writes of overrides that came before any edit of rules are undone (%d)",
		countKeys(r.undone[name], func(w overrideWrite) bool { return differAt(w.key, present, is) }))
	note("rule %q keeps the overrides that were set or deleted one by one since the first edit that is undone (%d)",
		countKeys(kept, func(w overrideWrite) bool { return differAt(w.key, was, is) }))
	note("rule %q was absent or of another kind, so it loses overrides that were set one by one since (%d)",
		countKeys(kept, func(w overrideWrite) bool { return w.showsIn(present) && !w.showsIn(is) }))
}
