package rulestore

import (
	"context"
	"crypto/rand"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// A trim keeps this many changes, or fewer if they take more than keptBytes.
	keptChanges = 100
	keptBytes   = 16 << 20
	// A trim rewrites all rules, so it runs only now and then, or after a large change.
	trimEvery   = 50
	largeChange = 256 << 10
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

// At returns the state after a change in the history, or before its oldest.
func (s *Store) At(ctx context.Context, revision int64) (*State, error) {
	b, err := s.journal.bounds(ctx)
	if err != nil {
		return nil, err
	}
	if revision < b.base.Revision || revision > b.head.Revision {
		return nil, refuse(ErrNotFound, "revision %d is not in the history, which holds %d to %d",
			revision, b.base.Revision, b.head.Revision)
	}
	state, err := s.journal.load(ctx, b, nil, revision)
	if err != nil {
		return nil, err
	}
	return &state.State, nil
}

// trim folds the oldest changes into the base.
func (j journal) trim(ctx context.Context) error {
	b, err := j.bounds(ctx)
	if err != nil {
		return err
	}
	records, err := j.records(ctx, b, b.base.Revision, b.head.Revision)
	if err != nil {
		return err
	}
	cut, size := b.head.Revision, 0
	for _, r := range slices.Backward(records) {
		size += r.Bytes
		if kept := b.head.Revision - cut; kept == keptChanges || kept > 0 && size > keptBytes {
			break
		}
		cut--
	}
	if cut == b.base.Revision {
		return nil
	}
	state, err := j.load(ctx, b, nil, cut)
	if err != nil {
		return err
	}
	packed, err := pack(&State{}, &state.State)
	if err != nil {
		return err
	}
	// Chunks of its own, so that losing to another replica's trim deletes only these.
	base := pointer{Format: format, Revision: cut, ID: state.id, Snapshot: rand.Text()}
	before := func(kind string, revision int64) clientv3.Op {
		return clientv3.OpDelete(j.prefix+kind, clientv3.WithRange(j.key(kind, revision)))
	}
	_, err = j.write(ctx, j, j.chunkPrefix(snapshotKeys, cut, base.Snapshot), packed, j.holds(baseKey, b.base),
		clientv3.OpPut(j.prefix+baseKey, encodeJSON(base)),
		before(logKeys, cut+1), before(dataKeys, cut+1), before(snapshotKeys, cut))
	return err
}
