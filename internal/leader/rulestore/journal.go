package rulestore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ration-limiter/ration/rules"
)

// The keys under the prefix. REV is a revision of the store, not of etcd.
//
//	head               a pointer to the newest change
//	log/REV            the record of a change
//	data/REV/ID/N      its content, in chunks
//	base               a pointer to the state before the oldest change
//	snapshot/REV/ID/N  that state, in chunks
//
// Chunks are written first and mean nothing until one transaction adds the
// pointer to them, so a change of any size happens whole or not at all.
const (
	headKey      = "head"
	baseKey      = "base"
	logKeys      = "log/"
	dataKeys     = "data/"
	snapshotKeys = "snapshot/"

	// format is what this program writes. It also reads the first: see inferApplied.
	format      = 2
	firstFormat = 1
	// chunkBytes stays well under etcd's 1.5 MiB for a request.
	chunkBytes = 512 << 10
)

// pointer names a revision. The random ID tells it from another of the same
// number, which a lost race or a restored etcd can produce.
type pointer struct {
	Format   int    `json:"format"`
	Revision int64  `json:"revision"`
	ID       string `json:"id"`
	// Snapshot is the ID of the base's chunks.
	Snapshot string `json:"snapshot,omitempty"`
}

// record is what the log holds for a change.
type record struct {
	Change
	ID     string `json:"id"`
	Parent string `json:"parent"`
	Bytes  int    `json:"bytes"`
	// Chunks is the ID of a merged change's chunks.
	Chunks string `json:"chunks,omitempty"`

	modRevision int64 // etcd's
}

// since returns the revision that the change starts from.
func (r record) since() int64 { return cmp.Or(r.FirstRevision, r.Revision) - 1 }

func (r record) writesOverrides() bool {
	return r.Action == setOverride || r.Action == deleteOverride || r.FirstRevision != 0
}

// stored is a state as etcd has it, expired overrides included.
type stored struct {
	State
	id string
	// inferred is set if the change that led here has format 1.
	inferred bool
}

func encodeJSON[T pointer | record](value T) string {
	text, _ := json.Marshal(value) // neither type has a value that fails
	return string(text)
}

// journal reads and writes the keys.
type journal struct {
	client *clientv3.Client
	prefix string
}

func (j journal) key(kind string, revision int64) string {
	return fmt.Sprintf("%s%s%019d", j.prefix, kind, revision)
}

func (j journal) chunkPrefix(kind string, revision int64, id string) string {
	return j.key(kind, revision) + "/" + id + "/"
}

func (j journal) chunksOf(r record) string {
	return j.chunkPrefix(dataKeys, r.Revision, cmp.Or(r.Chunks, r.ID))
}

// bounds is the journal's extent at one revision of etcd.
type bounds struct {
	base, head   pointer
	etcdRevision int64
}

func (j journal) bounds(ctx context.Context) (bounds, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	response, err := j.client.Txn(ctx).Then(clientv3.OpGet(j.prefix+baseKey), clientv3.OpGet(j.prefix+headKey)).Commit()
	if err != nil {
		return bounds{}, unavailable(err)
	}
	b := bounds{etcdRevision: response.Header.Revision}
	for i, into := range []*pointer{&b.base, &b.head} {
		for _, kv := range response.Responses[i].GetResponseRange().Kvs {
			if err := json.Unmarshal(kv.Value, into); err != nil {
				return b, fmt.Errorf("read %s: %w", kv.Key, err)
			}
			if into.Format < firstFormat || into.Format > format {
				return b, fmt.Errorf("the rules in etcd have format %d, and this program reads only formats %d to %d",
					into.Format, firstFormat, format)
			}
		}
	}
	return b, nil
}

// records returns the changes after one revision and up to another, oldest first.
func (j journal) records(ctx context.Context, b bounds, after, upTo int64) ([]record, error) {
	response, err := j.client.Get(ctx, j.key(logKeys, after+1),
		clientv3.WithRange(j.key(logKeys, upTo+1)), clientv3.WithRev(b.etcdRevision))
	if err != nil {
		return nil, unavailable(err)
	}
	records := make([]record, len(response.Kvs))
	reached := after
	for i, kv := range response.Kvs {
		r := &records[i]
		if err := json.Unmarshal(kv.Value, r); err != nil {
			return nil, fmt.Errorf("read %s: %w", kv.Key, err)
		}
		if r.since() > reached {
			return nil, fmt.Errorf("the log of rules in etcd lacks a change between revisions %d and %d", reached, r.Revision)
		}
		r.modRevision, reached = kv.ModRevision, r.Revision
	}
	switch {
	case reached == upTo:
		return records, nil
	case upTo < b.head.Revision:
		return nil, errMerged
	}
	return nil, fmt.Errorf("the log of rules in etcd lacks the changes after revision %d", reached)
}

var (
	errOtherHistory = errors.New("the log of rules in etcd does not continue from this state")
	errMerged       = errors.New("the log of rules in etcd has merged this revision with later ones")
)

// load returns the state at a revision, starting from known if that leads there.
func (j journal) load(ctx context.Context, b bounds, known *stored, revision int64) (*stored, error) {
	if known != nil && b.base.Revision <= known.Revision && known.Revision < revision {
		if state, err := j.replay(ctx, b, known, revision); !errors.Is(err, errOtherHistory) {
			return state, err
		}
	}
	state := &stored{State: State{Rules: &rules.Set{}}}
	if b.base.Revision > 0 {
		var err error
		base := record{Change: Change{Revision: b.base.Revision}, ID: b.base.ID}
		state, err = j.advance(ctx, b, state, base, j.chunkPrefix(snapshotKeys, b.base.Revision, b.base.Snapshot))
		if err != nil {
			return nil, err
		}
	}
	return j.replay(ctx, b, state, revision)
}

func (j journal) replay(ctx context.Context, b bounds, state *stored, upTo int64) (*stored, error) {
	records, err := j.records(ctx, b, state.Revision, upTo)
	if err != nil {
		return nil, err
	}
	for _, r := range records {
		if r.Parent != state.id {
			return nil, errOtherHistory
		}
		state, err = j.advance(ctx, b, state, r, j.chunksOf(r))
		if err != nil {
			return nil, err
		}
	}
	return state, nil
}

// advance applies the content in some chunks to a state.
func (j journal) advance(ctx context.Context, b bounds, from *stored, r record, chunks string) (*stored, error) {
	response, err := j.client.Get(ctx, chunks, clientv3.WithPrefix(), clientv3.WithRev(b.etcdRevision))
	if err != nil {
		return nil, unavailable(err)
	}
	var packed bytes.Buffer
	for _, kv := range response.Kvs {
		packed.Write(kv.Value)
	}
	next, err := unpack(&packed, &from.State, r.Action)
	if err != nil {
		// Not wrapped: a *rules.Error here is no mistake of the caller's.
		return nil, fmt.Errorf("revision %d of the rules in etcd is damaged: %s", r.Revision, err.Error())
	}
	next.Revision, next.id = r.Revision, r.ID
	return next, nil
}

// write stores packed under prefix and runs ops, if the condition holds. Chunks
// that a crash leaves behind go when the history is trimmed past them.
func (j journal) write(ctx context.Context, fence Fence, prefix string, packed []byte, condition clientv3.Cmp, ops ...clientv3.Op) (ok bool, err error) {
	chunks := slices.Collect(slices.Chunk(packed, chunkBytes))
	last, conditions := len(chunks)-1, []clientv3.Cmp{condition}
	key := func(n int) string { return fmt.Sprintf("%s%06d", prefix, n) }
	if last > 0 {
		// A commit whose answer was lost may still be on its way. Of it and the
		// clean-up, whichever comes second does nothing.
		conditions = append(conditions, clientv3.Compare(clientv3.CreateRevision(key(0)), ">", 0))
		defer func() {
			if !ok {
				j.discard(ctx, prefix, key(last))
			}
		}()
	}
	for n, chunk := range chunks[:last] {
		if _, err := j.client.Put(ctx, key(n), string(chunk)); err != nil {
			return false, unavailable(err)
		}
	}
	response, err := fence.Commit(ctx, clientv3.OpTxn(conditions, append(ops, clientv3.OpPut(key(last), string(chunks[last]))), nil))
	if err != nil {
		return false, fmt.Errorf("%w; the history will show whether the change was made", unavailable(err))
	}
	return response.Responses[0].GetResponseTxn().Succeeded, nil
}

// discard deletes the chunks under prefix, unless the last, which comes with the commit, is there.
func (j journal) discard(ctx context.Context, prefix, lastChunk string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	_, _ = j.client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(lastChunk), "=", 0)).
		Then(clientv3.OpDelete(prefix, clientv3.WithPrefix())).Commit() // failing that, a trim does
}

// Commit makes the journal the Fence of the writes that any replica may make.
func (j journal) Commit(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return j.client.Txn(ctx).Then(ops...).Commit()
}

// holds is the condition that a key still has the given pointer.
func (j journal) holds(key string, p pointer) clientv3.Cmp {
	if p.Revision == 0 {
		return clientv3.Compare(clientv3.CreateRevision(j.prefix+key), "=", 0)
	}
	return clientv3.Compare(clientv3.Value(j.prefix+key), "=", encodeJSON(p))
}

// append adds the change that leads from the state at the head to the next, unless another came first.
func (j journal) append(ctx context.Context, head pointer, from, to *stored, change Change, fence Fence) (size int, ok bool, err error) {
	packed, err := pack(from, &to.State)
	if err != nil {
		return 0, false, err
	}
	r := record{Change: change.abridged(), ID: to.id, Parent: from.id, Bytes: len(packed)}
	ok, err = j.write(ctx, fence, j.chunksOf(r), packed, j.holds(headKey, head),
		clientv3.OpPut(j.key(logKeys, r.Revision), encodeJSON(r)),
		clientv3.OpPut(j.prefix+headKey, encodeJSON(pointer{Format: format, Revision: r.Revision, ID: r.ID})))
	return len(packed), ok, err
}

// ErrUnavailable means that etcd did not answer, or refused to.
var ErrUnavailable = errors.New("etcd is unavailable")

func unavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) }
