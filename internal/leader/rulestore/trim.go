package rulestore

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// A trim keeps this many edits of rules, or fewer if the history takes more
	// than keptBytes, and always the newest. Writes of overrides do not count.
	keptEdits = 100
	keptBytes = 16 << 20
	// Writes of overrides stay apart while they are among this many newest
	// changes. Then each run of them is merged into one change.
	keptApart = 100
	// A trim reads all rules, so it runs only now and then, or after a large change.
	trimEvery   = 50
	largeChange = 256 << 10
	// Merging waits until it saves a change for every so many overrides, so that
	// what it costs each write does not grow with them.
	overridesPerMerge = 200
)

// trim keeps the log short. Replicas may trim at once: every step is one
// transaction, which does nothing if another has changed what it read.
func (j journal) trim(ctx context.Context, overrides int) error {
	b, err := j.bounds(ctx)
	if err != nil {
		return err
	}
	records, err := j.records(ctx, b, b.base.Revision, b.head.Revision)
	if err != nil {
		return err
	}
	dropped := tooOld(records)
	runs, saved := mergeable(records[dropped:])
	if saved < overrides/overridesPerMerge {
		runs = nil
	}

	var state *stored
	if dropped > 0 {
		state, err = j.load(ctx, b, nil, records[dropped-1].Revision)
		if err != nil {
			return err
		}
		if err := j.moveBase(ctx, b, state); err != nil {
			return err
		}
	}
	for _, run := range runs {
		from, err := j.load(ctx, b, state, run[0].since())
		if err != nil {
			return err
		}
		state, err = j.load(ctx, b, from, run[len(run)-1].Revision)
		if err != nil {
			return err
		}
		if err := j.merge(ctx, run, from, state); err != nil {
			return err
		}
	}
	return nil
}

// tooOld returns how many of the oldest records to drop. The last of them is
// an edit, so that the base never falls within a run that is being merged.
func tooOld(records []record) int {
	edits, size := 0, 0
	for i, r := range slices.Backward(records) {
		size += r.Bytes
		if r.writesOverrides() {
			continue
		}
		if edits == keptEdits || edits > 0 && size > keptBytes {
			return i + 1
		}
		edits++
	}
	return 0
}

// mergeable returns the runs to merge, and how many records that saves.
func mergeable(records []record) (runs [][]record, saved int) {
	old := records[:max(len(records)-keptApart, 0)]
	for len(old) > 0 {
		length := slices.IndexFunc(old, func(r record) bool { return !r.writesOverrides() })
		if length < 0 {
			length = len(old)
		}
		if length > 1 {
			runs = append(runs, old[:length])
			saved += length - 1
		}
		old = old[max(length, 1):]
	}
	return runs, saved
}

// moveBase drops the changes up to a state, and stores that state in their place.
func (j journal) moveBase(ctx context.Context, b bounds, state *stored) error {
	packed, err := pack(&stored{}, &state.State)
	if err != nil {
		return err
	}
	cut := state.Revision
	// Chunks of its own, so that losing to another replica's trim deletes only these.
	base := pointer{Format: format, Revision: cut, ID: state.id, Snapshot: rand.Text()}
	_, err = j.write(ctx, j, j.chunkPrefix(snapshotKeys, cut, base.Snapshot), packed, j.holds(baseKey, b.base),
		clientv3.OpPut(j.prefix+baseKey, encodeJSON(base)),
		j.deleteRange(logKeys, 0, cut+1), j.deleteRange(dataKeys, 0, cut+1), j.deleteRange(snapshotKeys, 0, cut))
	return err
}

// merge replaces a run of records with one that leads from its start to its end.
func (j journal) merge(ctx context.Context, run []record, from, to *stored) error {
	packed, err := pack(from, &to.State)
	if err != nil {
		return err
	}
	first, last := from.Revision+1, run[len(run)-1]
	change := Change{
		Revision: last.Revision, FirstRevision: first, Time: last.Time, Author: last.Author,
		Action: fmt.Sprintf("%d writes of overrides", last.Revision-from.Revision), Rules: describe(from.Rules, to.Rules),
	}
	if slices.ContainsFunc(run, func(r record) bool { return r.Author != last.Author }) {
		change.Author = severalAuthors
	}
	merged := record{Change: change.abridged(), ID: to.id, Parent: from.id, Bytes: len(packed), Chunks: rand.Text()}
	lastKey := j.key(logKeys, last.Revision)
	unchanged := clientv3.Compare(clientv3.ModRevision(lastKey), "=", last.modRevision)
	_, err = j.write(ctx, j, j.chunksOf(merged), packed, unchanged,
		clientv3.OpPut(lastKey, encodeJSON(merged)),
		j.deleteRange(logKeys, first, last.Revision), j.deleteRange(dataKeys, first, last.Revision),
		clientv3.OpDelete(j.chunksOf(last), clientv3.WithPrefix()))
	return err
}

// deleteRange deletes the keys of a kind from one revision up to, but without, another.
func (j journal) deleteRange(kind string, from, to int64) clientv3.Op {
	return clientv3.OpDelete(j.key(kind, from), clientv3.WithRange(j.key(kind, to)))
}
