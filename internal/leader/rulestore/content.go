package rulestore

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// content turns one stored state into another.
type content struct {
	Rules ruleset.Delta `json:"rules"`
	File  ruleset.Delta `json:"file"`
	// Applied is missing in format 1.
	Applied *ruleset.Delta `json:"applied"`
}

func pack(from *stored, to *State) ([]byte, error) {
	applied := from.applied
	if from.inferred {
		applied = nil // a replica that read more or less of the log has inferred another
	}
	c := content{ruleset.Diff(from.Rules, to.Rules), ruleset.Diff(from.File, to.File), new(ruleset.Diff(applied, to.applied))}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	err := json.NewEncoder(writer).Encode(c)
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, fmt.Errorf("encode the rules: %w", err)
	}
	return packed.Bytes(), nil
}

// unpack returns the state that packed leads to. The action is that of the
// change, or empty for a snapshot.
func unpack(packed io.Reader, from *State, action string) (*stored, error) {
	reader, err := gzip.NewReader(packed)
	if err != nil {
		return nil, err
	}
	var c content
	if err := json.NewDecoder(reader).Decode(&c); err != nil {
		return nil, err
	}
	next := &stored{inferred: c.Applied == nil}
	next.Rules, err = ruleset.Apply(from.Rules, c.Rules)
	if err != nil {
		return nil, err
	}
	next.File, err = ruleset.Apply(from.File, c.File)
	if err != nil {
		return nil, err
	}
	switch {
	case c.Applied == nil:
		next.applied, err = inferApplied(from, &next.State, action)
	case c.Applied.From == 0:
		next.applied, err = ruleset.Apply(nil, *c.Applied)
	default:
		next.applied, err = ruleset.Apply(from.applied, *c.Applied)
	}
	return next, err
}

// inferApplied migrates a change of format 1, which did not store how rules
// were written, by what its action did. A snapshot has no action, so all its
// overrides count as singles, which no apply deletes unasked.
func inferApplied(before, after *State, action string) (*rules.Set, error) {
	if action == "" {
		return nil, nil
	}
	d := newDraft(before, time.Time{})
	for was, is := range ruleset.Changes(before.Rules, after.Rules) {
		var err error
		switch {
		case is == nil || after.OwnedByFile(is.Name):
			d.write(cmp.Or(is, was).Name, nil)
		case action == setOverride || action == deleteOverride:
			err = d.forgetReplaced(was, is)
		default:
			err = d.replace(is)
		}
		if err != nil {
			return nil, err
		}
	}
	for rule := range before.File.All() {
		if !after.OwnedByFile(rule.Name) && after.Rules.Get(rule.Name) != nil {
			d.write(rule.Name, rule)
		}
	}
	return ruleset.With(before.applied, d.asWritten.put, d.asWritten.remove)
}

// forgetReplaced follows format 1, in which a key's new override ended its old one for good.
func (d *draft) forgetReplaced(was, is *rules.Rule) error {
	written := d.applied.Get(is.Name)
	if written == nil {
		return nil
	}
	replaced := slices.DeleteFunc(ruleset.Patterns(written), func(key string) bool {
		return slices.Equal(ruleset.Overrides(was, key), ruleset.Overrides(is, key))
	})
	written, err := ruleset.WithOverrides(written, nil, append(replaced, ruleset.ChangedKeys(was, is)...))
	d.write(is.Name, written)
	return err
}
