package rulestore_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/ration-limiter/ration/internal/base/latest"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
	"github.com/ration-limiter/ration/rules"
)

func TestAReplicaFollowsThroughCompactionOutageAndRestore(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	proxy := etcdtest.NewProxy(t, etcd.Endpoint())
	writer, reader := open(t, etcd.Client()), open(t, etcdtest.Dial(t, proxy.Addr()))
	next, stop := iter.Pull(reader.Watch(t.Context()))
	defer stop()
	set, _ := next()
	assert.Zero(t, set.Len())
	writer.do(put(t, "a", "1/s", rulestore.Any))
	set, _ = next()
	assert.Equal(t, 1, set.Len())
	restore := etcd.Snapshot()

	proxy.Cut()
	writer.do(put(t, "a", "2/s", rulestore.Any))
	writer.do(put(t, "a", "3/s", rulestore.Any))
	_, err := writer.client.Compact(t.Context(), writer.keys("head").Header.Revision)
	require.NoError(t, err)
	assert.Equal(t, "1/s", reader.limit("a", ""))
	proxy.Heal()
	reader.comesTo("3/s", "a", "")

	// The restored log grows past the revision that the reader knows, with other content.
	proxy.Cut()
	restore()
	writer.comesTo("1/s", "a", "")
	for _, limit := range []string{"1/s", "2/s", "3/s"} {
		writer.do(put(t, "b", limit, rulestore.Any))
	}
	proxy.Heal()
	reader.comesTo("3/s", "b", "")
	assert.Equal(t, "1/s", reader.limit("a", ""))
}

type fakeFile struct{ latest.Value[*rules.Set] }

func (f *fakeFile) Rules() (*rules.Set, <-chan struct{}) { return f.Load() }

func TestKeepFileFollowsEditsAndRepairsTheStore(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	var file fakeFile
	file.Store(parse(t, "{name: a, limit: 1/s}"))
	ctx, stop := context.WithCancel(t.Context())
	term, done := r.lead(), make(chan struct{})
	go func() {
		defer close(done)
		r.KeepFile(ctx, &file, term, func(error) {})
	}()
	r.comesTo("1/s", "a", "")
	file.Store(parse(t, "{name: a, limit: 2/s}"))
	r.comesTo("2/s", "a", "")

	_, err := r.client.Delete(ctx, prefix, clientv3.WithPrefix())
	require.NoError(t, err)
	open(t, r.client).comesTo("2/s", "a", "")
	stop()
	<-done
}

func TestAnotherFormatIsNeitherReadNorOverwritten(t *testing.T) {
	t.Parallel()
	r := open(t, etcdtest.Start(t).Client())
	r.do(put(t, "a", "1/s", rulestore.Any))
	_, err := r.client.Put(t.Context(), prefix+"/head", `{"format": 3}`)
	require.NoError(t, err)
	require.ErrorContains(t, r.try(put(t, "a", "2/s", rulestore.Any)), "format 3")
	assert.Equal(t, "1/s", r.limit("a", ""))
}

func TestTheHistoryIsBounded(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	proxy := etcdtest.NewProxy(t, etcd.Endpoint())
	r, behind := open(t, etcd.Client()), open(t, etcdtest.Dial(t, proxy.Addr()))
	behind.read()
	proxy.Cut()
	for i := 1; i <= 205; i++ {
		r.do(put(t, "a", fmt.Sprint(i, "/s"), rulestore.Any))
	}
	history, err := r.History(t.Context())
	require.NoError(t, err)
	assert.Len(t, history, 105)
	assert.EqualValues(t, 2*105+3, r.keys("").Count)
	assert.Equal(t, "100/s", r.at(100).Rules.Get("a").Limit.String())
	_, err = r.At(t.Context(), 99)
	require.ErrorIs(t, err, rulestore.ErrNotFound)
	proxy.Heal()
	behind.comesTo("205/s", "a", "")
}

// lostCommit is a fence whose commits get no answer.
type lostCommit func(ops []clientv3.Op)

func (f lostCommit) Commit(_ context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	f(ops)
	return nil, errors.New("no answer")
}

// manyOverrides has random keys, which do not compress, so that it takes several chunks.
func manyOverrides(name string, n, keyBytes int) rulespec.Rule {
	spec := rulespec.Rule{Name: name, LimitSpec: rulespec.LimitSpec{Limit: "1/s"}}
	for range n {
		key := rand.Text()
		for len(key) < keyBytes {
			key += rand.Text()
		}
		spec.Overrides = append(spec.Overrides, rulespec.Override{Key: key, LimitSpec: spec.LimitSpec})
	}
	return spec
}

func TestAChangeInChunksIsWholeOrNothing(t *testing.T) {
	t.Parallel()
	set, err := ruleset.New(manyOverrides("a", 500, 1000))
	require.NoError(t, err)
	etcd := etcdtest.Start(t)
	writer, reader := open(t, etcd.Client()), open(t, etcd.Client())
	deliver := func(ops []clientv3.Op) {
		_, err := writer.client.Txn(t.Context()).Then(ops...).Commit()
		require.NoError(t, err)
	}

	var late []clientv3.Op
	require.ErrorContains(t, writer.SyncFile(t.Context(), set, lostCommit(func(ops []clientv3.Op) {
		late = ops
		assert.NotZero(t, writer.keys("data/").Count)
		assert.Zero(t, reader.read().Rules.Len())
	})), "no answer")
	deliver(late)
	assert.Zero(t, writer.keys("").Count, "a commit that arrives after the clean-up")

	require.ErrorContains(t, writer.SyncFile(t.Context(), set, lostCommit(deliver)), "no answer")
	assert.Equal(t, ruleset.Digest(set), ruleset.Digest(open(t, etcd.Client()).read().Rules), "a commit that arrives before it")
}

func TestAfterALargeApplyEditsAreSmall(t *testing.T) {
	t.Parallel()
	applyThenEdit(t, 1000, 5000)
}

// BenchmarkFullSize makes the same checks at a size that the race detector makes too slow for a test.
func BenchmarkFullSize(b *testing.B) {
	for b.Loop() {
		applyThenEdit(b, 10_000, 100_000)
	}
}

func applyThenEdit(t testing.TB, ruleCount, overrides int) {
	specs := make([]rulespec.Rule, ruleCount)
	for i := range specs {
		specs[i] = rulespec.Rule{Name: fmt.Sprint("rule-", i), LimitSpec: rulespec.LimitSpec{Limit: "1/s"}}
	}
	specs[0] = manyOverrides("rule-0", overrides, 26)
	set, err := ruleset.New(specs...)
	require.NoError(t, err)
	etcd := etcdtest.Start(t)
	writer, reader := open(t, etcd.Client()), open(t, etcd.Client())

	writer.do(rulestore.Apply(set, false, everything()))
	before := reader.read().Rules
	assert.Equal(t, ruleset.Digest(set), ruleset.Digest(before))

	seen := writer.keys("head").Header.Revision
	writer.do(override("rule-0", "acme", "9/s", time.Time{}))
	written := 0
	for _, kv := range writer.keys("").Kvs {
		if kv.ModRevision > seen {
			written += len(kv.Key) + len(kv.Value)
		}
	}
	assert.Less(t, written, 1000)
	assert.Same(t, before.Get("rule-1"), reader.read().Rules.Get("rule-1"))
	assert.Equal(t, "9/s", reader.limit("rule-0", "acme"))
}
