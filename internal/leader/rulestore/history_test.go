package rulestore_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
)

func TestWritesOfOverridesLeaveEditsWithinReachOfRollback(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	proxy := etcdtest.NewProxy(t, etcd.Endpoint())
	r, behind := open(t, etcd.Client()), open(t, etcdtest.Dial(t, proxy.Addr()))
	setMany := func(from, to int) {
		for i := from; i < to; i++ {
			r.do(override("a", fmt.Sprint("k", i), "9/s", time.Time{}))
		}
	}
	r.do(put(t, "a", "1/s", rulestore.Any))
	setMany(0, 10)
	behind.comesTo("9/s", "a", "k9")
	proxy.Cut()
	setMany(10, 20)
	bad := r.apply("{name: a, limit: 2/s}")
	setMany(20, 298)

	history, err := r.History(t.Context())
	require.NoError(t, err)
	require.Len(t, history, 104)
	var old []string
	for _, change := range history[100:] {
		old = append(old, fmt.Sprint(change.FirstRevision, " ", change.Revision, " ", change.Action))
	}
	assert.Equal(t, []string{"23 200 178 writes of overrides", "0 22 apply", "2 21 20 writes of overrides", "0 1 put rule"}, old)
	assert.EqualValues(t, 2*104+1, r.keys("").Count)
	_, err = r.At(t.Context(), 100)
	require.ErrorIs(t, err, rulestore.ErrNotFound)

	proxy.Heal()
	behind.comesTo("9/s", "a", "k297")
	behind.do(behind.rollback(bad.Revision-1, everything()))
	assert.Equal(t, "1/s", r.read().Rules.Get("a").Limit.String())
	assert.Equal(t, 298, ruleset.TotalOverrides(r.read().Rules))
}

func TestReplicasThatTrimAtOnceKeepOneHistory(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	var writers sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		r := open(t, etcd.Client())
		r.do(put(t, name, "1/s", rulestore.Any))
		writers.Go(func() {
			for i := range 150 {
				edit := override(name, fmt.Sprint(i), "2/s", time.Time{})
				if i%3 == 0 {
					edit = put(t, "other-"+name, fmt.Sprint(i, "/s"), rulestore.Any)
				}
				assert.NoError(t, r.try(edit))
			}
			r.AwaitTrim()
		})
	}
	writers.Wait()
	fresh := open(t, etcd.Client())
	assert.Equal(t, 300, ruleset.TotalOverrides(fresh.read().Rules))
	history, err := fresh.History(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, len(history), fresh.keys("data/").Count, "no chunks are left behind")
}

// The keys in testdata were written by the release that had format 1. Its base
// is at revision 50; rule early was applied before that, and rule late after.
func TestAStoreOfTheFirstFormatOpensWholeAndGoesOn(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	file, err := os.Open("testdata/format1.json.gz")
	require.NoError(t, err)
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	require.NoError(t, err)
	var keys map[string][]byte
	require.NoError(t, json.NewDecoder(unpacked).Decode(&keys))
	client := etcd.Client()
	for key, value := range keys {
		_, err := client.Put(t.Context(), prefix+key, string(value))
		require.NoError(t, err)
	}
	export, err := os.ReadFile("testdata/format1.yaml")
	require.NoError(t, err)

	r := open(t, client)
	require.Equal(t, string(export), r.exported())
	history, err := r.History(t.Context())
	require.NoError(t, err)
	assert.Len(t, history, 105)
	assert.EqualValues(t, uint64(3788291040968944706), ruleset.Digest(r.at(50).Rules))
	assert.EqualValues(t, uint64(12381148987171340457), ruleset.Digest(r.at(100).Rules))

	applied := r.apply("{name: early, limit: 1/s}, {name: late, limit: 1/s}")
	assert.Equal(t, []string{"", "3/s"}, []string{r.overrides("late", "written"), r.overrides("late", "single")})
	assert.Equal(t, []string{"2/s", "3/s"}, []string{r.overrides("early", "written"), r.overrides("early", "single")},
		"what the history cannot tell apart stays")
	r.do(rulestore.DeleteOverride("file", "k", rulestore.Any))
	r.do(rulestore.DeleteOverride("late", "covered", rulestore.Any))
	assert.Equal(t, []string{"2/s", ""}, []string{r.overrides("file", "k"), r.overrides("late", "covered")})

	for i := range 150 {
		r.do(override("late", "k", fmt.Sprint(i, "/s"), time.Time{}))
	}
	fresh := open(t, etcd.Client())
	assert.Equal(t, r.exported(), fresh.exported(), "after the old changes are merged")
	fresh.do(fresh.rollback(applied.Revision, everything()))
	fresh.do(fresh.rollback(155, everything()))
	const temporary = `{key: "k", limit: 5/s, expires: "2100-01-01T00:00:00Z"}`
	assert.Equal(t, strings.Replace(string(export), temporary, temporary+"\n      - {key: \"k\", limit: 2/s}", 1), r.exported(),
		"the file's own override now shows beneath the temporary one")
}

// BenchmarkSetOneOverride runs beside the trims, and a second replica that follows.
func BenchmarkSetOneOverride(b *testing.B) {
	for _, among := range []int{1000, 240_000} {
		b.Run(fmt.Sprint(among), func(b *testing.B) {
			etcd := etcdtest.Start(b)
			r, follower := open(b, etcd.Client()), open(b, etcd.Client())
			spec := manyOverrides("a", among, 26)
			set, err := ruleset.New(spec)
			require.NoError(b, err)
			r.do(rulestore.Apply(set, false, everything()))
			follower.read()
			var times []time.Duration
			for i := 0; b.Loop(); i++ {
				start := time.Now()
				require.NoError(b, r.try(override("a", spec.Overrides[i%among].Key, fmt.Sprint(i+2, "/s"), inHours(1))))
				times = append(times, time.Since(start))
			}
			slices.Sort(times)
			b.ReportMetric(float64(times[len(times)/2]), "median-ns")
			b.ReportMetric(float64(times[len(times)-1]), "slowest-ns")
		})
	}
}
