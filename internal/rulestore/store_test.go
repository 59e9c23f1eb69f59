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

	"github.com/ration-limiter/ration/internal/etcdtest"
	"github.com/ration-limiter/ration/internal/latest"
	"github.com/ration-limiter/ration/internal/rulestore"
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
	_, err := r.client.Put(t.Context(), prefix+"/head", `{"format": 2}`)
	require.NoError(t, err)
	require.ErrorContains(t, r.try(put(t, "a", "2/s", rulestore.Any)), "format 2")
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

// crash is a writer that dies just before its commit.
type crash struct{}

func (crash) Commit(context.Context, ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return nil, errors.New("crashed")
}

func TestALargeApplyIsWholeOrNothingAndLaterEditsAreSmall(t *testing.T) {
	t.Parallel()
	specs := make([]rules.Spec, 10_000)
	for i := range specs {
		specs[i] = rules.Spec{Name: fmt.Sprint("rule-", i), LimitSpec: rules.LimitSpec{Limit: "1/s"}}
	}
	for range 100_000 {
		// Random keys do not compress, so the change is larger than etcd takes at once.
		specs[0].Overrides = append(specs[0].Overrides, rules.OverrideSpec{Key: rand.Text(), LimitSpec: rules.LimitSpec{Limit: "2/s"}})
	}
	set, err := rules.NewSet(specs...)
	require.NoError(t, err)
	part, err := rules.NewSet(rules.Spec{Name: "part", LimitSpec: specs[0].LimitSpec, Overrides: specs[0].Overrides[:20_000]})
	require.NoError(t, err)
	etcd := etcdtest.Start(t)
	writer, reader := open(t, etcd.Client()), open(t, etcd.Client())

	require.ErrorContains(t, writer.SyncFile(t.Context(), part, crash{}), "crashed")
	require.NotZero(t, writer.keys("data/").Count)
	assert.Zero(t, reader.read().Rules.Len())

	writer.do(rulestore.Apply(set, false, everything()))
	before := reader.read().Rules
	assert.Equal(t, set.Digest(), before.Digest())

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
