package rulestore

import "context"

// AwaitTrim returns when no trim is running.
func (s *Store) AwaitTrim() { _ = s.trims.Wait() }

// At returns the state at a revision of the history.
func (s *Store) At(ctx context.Context, revision int64) (*State, error) {
	b, err := s.journal.bounds(ctx)
	if err != nil {
		return nil, err
	}
	state, err := s.stateAt(ctx, b, revision)
	if err != nil {
		return nil, err
	}
	return &state.State, nil
}
