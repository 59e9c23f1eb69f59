package rulestore

import (
	"context"
	"errors"
	"slices"
)

// History returns the changes that are still kept, newest first.
func (s *Store) History(ctx context.Context) ([]Change, error) {
	b, err := s.journal.bounds(ctx)
	if err != nil {
		return nil, err
	}
	records, err := s.journal.records(ctx, b, b.base.Revision, b.head.Revision)
	changes := make([]Change, 0, len(records))
	for _, r := range slices.Backward(records) {
		changes = append(changes, r.Change)
	}
	return changes, err
}

// stateAt returns the state after a change in the history, or before its oldest.
func (s *Store) stateAt(ctx context.Context, b bounds, revision int64) (*stored, error) {
	if revision < b.base.Revision || revision > b.head.Revision {
		return nil, refuse(ErrNotFound, "revision %d is not in the history, which holds %d to %d",
			revision, b.base.Revision, b.head.Revision)
	}
	state, err := s.journal.load(ctx, b, nil, revision)
	if errors.Is(err, errMerged) {
		return nil, refuse(ErrNotFound,
			"revision %d is one of several writes of overrides that the history now keeps as one: choose a revision that it lists", revision)
	}
	return state, err
}
