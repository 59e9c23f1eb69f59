package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/election"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
	"github.com/ration-limiter/ration/rules"
)

const patience, poll = 20 * time.Second, 10 * time.Millisecond

// leadership is one term's ledger on a real store, with one agent.
type leadership struct {
	*Store
	t      testing.TB
	ledger *ledger.Ledger
	began  time.Time
	link   *session.Link
	seq    uint64
	end    func()
}

func lead(t testing.TB, client *clientv3.Client, prefix string) *leadership {
	t.Helper()
	term, err := election.New(client, prefix+"/election", zap.NewNop()).Campaign(t.Context(), election.Candidate{}, nil)
	require.NoError(t, err)
	set, err := rules.Parse([]byte("rules: [{name: daily, limit: 1000/day}]"))
	require.NoError(t, err)

	l := &leadership{t: t, began: time.Now()}
	l.Store, err = Open(t.Context(), Config{Fence: term, Prefix: prefix, Counters: new(Counters), Log: zap.NewNop()})
	require.NoError(t, err)
	// Given no roster, the ledger waits for nobody.
	l.ledger = ledger.New(0, l.began, ledger.Config{Term: term.Number(), Rules: set})
	require.NoError(t, l.Restore(t.Context(), l.ledger, l.now))

	ctx, cancel := context.WithCancel(t.Context())
	var keeping sync.WaitGroup
	keeping.Go(func() { l.Keep(ctx, l.ledger, l.now) })
	l.end = sync.OnceFunc(func() {
		cancel()
		keeping.Wait()
		_ = term.Resign()
	})
	t.Cleanup(l.end)
	return l
}

func (l *leadership) now() time.Duration { return time.Since(l.began) }

func (l *leadership) charge(cost int64, keys ...string) {
	l.t.Helper()
	if l.link == nil {
		link, err := l.ledger.Join(l.now(), protocol.Hello{ID: 7}, func() {})
		require.NoError(l.t, err)
		l.link = link
		l.flush()
	}
	for batch := range slices.Chunk(keys, protocol.MaxItems) {
		l.seq++
		report := protocol.Report{Seq: l.seq, Clock: l.now()}
		for _, key := range batch {
			charges := []protocol.Charge{{Tokens: cost, Source: protocol.Adjustment}}
			report.Usages = append(report.Usages, protocol.Usage{Key: protocol.Key{Rule: "daily", Name: key}, Charges: charges})
		}
		require.NoError(l.t, l.ledger.Report(l.now(), l.link, &report))
		l.link.Drain(l.now())
	}
}

func (l *leadership) flush() {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	defer cancel()
	require.NoError(l.t, l.Flush(ctx))
}

func (l *leadership) level(key string) int64 {
	status, _ := l.ledger.Explain(l.now(), protocol.Key{Rule: "daily", Name: key})
	return status.Level
}

func keys(n, length int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("\xff%0*d", length-1, i)
	}
	return names
}

func segments(t testing.TB, client *clientv3.Client) int64 {
	response, err := client.Get(t.Context(), "/r/usage/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	require.NoError(t, err)
	return response.Count
}

func TestUsageAndRosterOutliveTheLeaderUnderTheirOwnPrefix(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t).Client()
	first, neighbour := lead(t, client, "/r"), lead(t, client, "/r2")
	long := keys(1200, rules.MaxKeyBytes)
	first.charge(900, "a")
	first.charge(1, long...)
	neighbour.charge(5, "a")
	first.flush()
	neighbour.flush()
	require.Greater(t, segments(t, client), int64(2))
	first.end()
	neighbour.end()

	second := lead(t, client, "/r")
	require.Equal(t, []protocol.AgentID{7}, second.Roster())
	require.EqualValues(t, 100, second.level("a"))
	for _, key := range long {
		require.EqualValues(t, 999, second.level(key))
	}
	require.EqualValues(t, 995, lead(t, client, "/r2").level("a"))
}

func TestTheLogStaysShortAndKeepsQuietKeys(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t).Client()
	first := lead(t, client, "/r")
	quiet := keys(partRecords, 8) // enough for a rewrite in two parts
	first.charge(400, quiet...)
	for range 200 {
		first.charge(1, "busy")
		first.flush()
	}
	require.Less(t, segments(t, client), int64(spareSegments))
	first.end()

	second := lead(t, client, "/r")
	require.EqualValues(t, 800, second.level("busy"))
	for _, key := range quiet {
		require.EqualValues(t, 600, second.level(key))
	}
}

func TestWritesWaitOutAnOutageAndAreRepeatedAfterARestore(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	client := etcd.Client()
	first := lead(t, client, "/r")
	restore := etcd.Snapshot()
	first.charge(0)
	etcd.Stop()
	first.charge(900, "a")
	etcd.Restart()
	first.flush()

	restore()
	require.Eventually(t, func() bool { return segments(t, client) > 0 }, patience, poll)
	first.flush()
	first.end()
	second := lead(t, client, "/r")
	require.EqualValues(t, 100, second.level("a"))
	require.Equal(t, []protocol.AgentID{7}, second.Roster())
}

// recorder keeps what went through it, to deliver it again late.
type recorder struct {
	client *clientv3.Client
	writes [][]clientv3.Op
}

func (r *recorder) Commit(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	r.writes = append(r.writes, ops)
	return r.client.Txn(ctx).Then(ops...).Commit()
}

func TestALateRosterDoesNotReplaceANewerOne(t *testing.T) {
	t.Parallel()
	fence := &recorder{client: etcdtest.Start(t).Client()}
	config := Config{Fence: fence, Prefix: "/r", Counters: new(Counters), Log: zap.NewNop()}
	s, err := Open(t.Context(), config)
	require.NoError(t, err)
	ledger := ledger.New(0, time.Now(), ledger.Config{Term: 1})
	for _, id := range []protocol.AgentID{9, 1} {
		_, err := ledger.Join(0, protocol.Hello{ID: id}, func() {})
		require.NoError(t, err)
		require.NoError(t, s.saveRoster(t.Context(), ledger, 0))
	}
	_, err = fence.Commit(t.Context(), fence.writes[1]...)
	require.NoError(t, err)

	s, err = Open(t.Context(), config)
	require.NoError(t, err)
	require.Equal(t, []protocol.AgentID{1, 9}, s.Roster())
}

func TestAnUnknownFormatIsRefusedAndDamageIsPassedOver(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t).Client()
	for i, c := range []struct {
		key, value string
		want       error
	}{
		{"/roster", "\x02" + strings.Repeat("\x00", 8), ErrFormat},
		{"/clock", `{"format": 2}`, ErrFormat},
		{"/usage/0000000000000000", "\x02", ErrFormat},
		{"/usage/0000000000000000", "\x01 is not a segment at all", nil},
	} {
		prefix := fmt.Sprint("/r", i)
		_, err := client.Put(t.Context(), prefix+c.key, c.value)
		require.NoError(t, err)
		s, err := Open(t.Context(), Config{Fence: &recorder{client: client}, Prefix: prefix, Counters: new(Counters), Log: zap.NewNop()})
		if err == nil {
			err = s.Restore(t.Context(), ledger.New(0, time.Now(), ledger.Config{Term: 1}), func() time.Duration { return 0 })
		}
		require.ErrorIs(t, err, c.want, c.key)
	}
}

func TestOnlyTheSameHostVouchesForTimeWithoutALeader(t *testing.T) {
	start := time.Now()
	stored := []byte(fleetClock{host: "a", base: time.Minute, since: start}.encode(start.Add(time.Second)))
	for _, c := range []struct {
		host        string
		later, want time.Duration
	}{
		{"a", time.Hour, time.Hour + time.Minute},
		{"a", -time.Hour, time.Minute + time.Second},
		{"b", time.Hour, time.Minute + time.Second},
	} {
		now := start.Add(c.later)
		clock, err := continueClock(stored, c.host, now)
		require.NoError(t, err)
		require.Equal(t, c.want, clock.at(now))
	}
}

func TestRecordsAgeByTheFleetClock(t *testing.T) {
	var writer segmentWriter
	writer.add([]protocol.Record{{}})
	segment, _ := writer.finish(time.Minute)
	var ages []time.Duration
	for _, now := range []time.Duration{time.Hour, time.Second} {
		require.NoError(t, new(segmentReader).read([]byte(segment), now, func(r protocol.Record) { ages = append(ages, r.Age) }))
	}
	require.Equal(t, []time.Duration{59 * time.Minute, 0}, ages)
}

func maintain(t *testing.T, client *clientv3.Client, period time.Duration) {
	var running sync.WaitGroup
	running.Go(func() { Maintain(t.Context(), client, period, zap.NewNop()) })
	t.Cleanup(running.Wait)
}

func TestHistoryIsCompacted(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t).Client()
	old, err := client.Put(t.Context(), "key", "old")
	require.NoError(t, err)
	_, err = client.Put(t.Context(), "key", "new")
	require.NoError(t, err)
	maintain(t, client, poll)
	require.Eventually(t, func() bool {
		_, err := client.Get(t.Context(), "key", clientv3.WithRev(old.Header.Revision))
		return errors.Is(err, rpctypes.ErrCompacted)
	}, patience, poll)
}

func TestAFullEtcdIsFreed(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t, etcdtest.WithQuota(2<<20)).Client()
	var err error
	for err == nil {
		_, err = client.Put(t.Context(), "key", strings.Repeat("x", 100<<10))
	}
	require.ErrorIs(t, err, rpctypes.ErrNoSpace)

	maintain(t, client, time.Hour)
	l := lead(t, client, "/r")
	l.charge(1, "a")
	l.flush()
	require.EqualValues(t, 1, segments(t, client))
}

// BenchmarkMillionKeys stores a million slow keys and loads them in a new term.
func BenchmarkMillionKeys(b *testing.B) {
	client := etcdtest.Start(b).Client()
	first := lead(b, client, "/r")
	first.charge(1, keys(1_000_000, 16)...)
	first.flush()
	first.end()
	for b.Loop() {
		lead(b, client, "/r").end()
	}
	b.ReportMetric(float64(first.Counters.StoredBytes.Load())/(1<<20), "MiB-stored")
}
