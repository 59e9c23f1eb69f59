package election

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
)

const patience, poll = 15 * time.Second, 5 * time.Millisecond

func at(client *clientv3.Client) *Election { return New(client, "/test", zap.NewNop()) }

// stand campaigns in the background and returns once the candidate is queued.
func stand(t *testing.T, e *Election, address string, watchdog Watchdog) <-chan *Term {
	t.Helper()
	won, done := make(chan *Term, 1), make(chan struct{})
	go func() {
		defer close(done)
		if term, err := e.Campaign(t.Context(), Candidate{Address: address}, watchdog); err == nil {
			won <- term
			<-t.Context().Done()
			_ = term.Resign()
		}
	}()
	t.Cleanup(func() { <-done })
	require.Eventually(t, func() bool {
		found, _ := e.list(t.Context())
		return len(found.view) > 0 && found.view[len(found.view)-1].Address == address
	}, patience, poll)
	return won
}

func await[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		require.FailNow(t, "nothing came")
		panic("unreachable")
	}
}

func write(t *testing.T, term *Term) error {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := term.Commit(ctx, clientv3.OpPut("/data", "written"))
	return err
}

func trusted(term *Term) func() bool { return func() bool { return term.Trusted(time.Now()) } }

func TestResigningHandsOverAndFencesTheOldTerm(t *testing.T) {
	t.Parallel()
	e := at(etcdtest.Start(t).Client())
	first := await(t, stand(t, e, "a", nil))
	standby := stand(t, e, "b", nil)
	require.True(t, first.Trusted(time.Now()))
	require.NoError(t, write(t, first))
	require.Empty(t, standby)

	require.NoError(t, first.Resign())
	second := await(t, standby)
	require.Greater(t, second.Number(), first.Number())
	require.False(t, second.Usurped())
	require.False(t, first.Trusted(time.Now()))
	require.ErrorIs(t, write(t, first), ErrLost)
	require.NoError(t, write(t, second))
}

func TestNamesAreIndependent(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t).Client()
	one := await(t, stand(t, New(client, "/shard1", zap.NewNop()), "a", nil))
	ten := await(t, stand(t, New(client, "/shard10", zap.NewNop()), "b", nil))
	require.NoError(t, write(t, one))
	require.NoError(t, write(t, ten))
}

func TestTrustEndsBeforeASuccessorWins(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	proxy := etcdtest.NewProxy(t, etcd.Endpoint())
	first := await(t, stand(t, at(etcdtest.Dial(t, proxy.Addr())), "a", nil))
	standby := stand(t, at(etcd.Client()), "b", nil)

	proxy.BlackHole()
	second := await(t, standby)
	require.False(t, first.Trusted(time.Now()))
	require.False(t, second.Usurped())

	proxy.Heal()
	await(t, first.Lost())
	require.False(t, first.Trusted(time.Now()))
}

func TestAnUnconfirmedTermIsConfirmedWhenEtcdReturns(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	term := await(t, stand(t, at(etcd.Client()), "a", nil))
	etcd.Stop()
	require.Eventually(t, func() bool { return !term.Trusted(time.Now()) }, patience, poll)
	require.True(t, term.TrustedUntil().Before(time.Now()))
	etcd.Restart()
	require.Eventually(t, trusted(term), patience, poll)
	require.NoError(t, write(t, term))
}

func TestAStandbyNeverLeadsOnALostLease(t *testing.T) {
	t.Parallel()
	client := etcdtest.Start(t).Client()
	e := at(client)
	first := await(t, stand(t, e, "a", nil))
	standby := stand(t, e, "b", nil)
	queued, err := client.Get(t.Context(), e.candidates, clientv3.WithLastCreate()...)
	require.NoError(t, err)
	_, err = client.Revoke(t.Context(), clientv3.LeaseID(queued.Kvs[0].Lease))
	require.NoError(t, err)

	require.NoError(t, first.Resign())
	second := await(t, standby)
	require.Greater(t, second.Number(), queued.Kvs[0].CreateRevision)
	require.NoError(t, write(t, second))
}

func TestACancelledCampaignLeavesNothingQueued(t *testing.T) {
	t.Parallel()
	e := at(etcdtest.Start(t).Client())
	await(t, stand(t, e, "a", nil))
	ctx, cancel := context.WithCancel(t.Context())
	_, err := e.Campaign(ctx, Candidate{Address: "b"}, func(context.Context, string) bool { cancel(); return false })
	require.ErrorIs(t, err, context.Canceled)
	found, err := e.list(t.Context())
	require.NoError(t, err)
	require.Len(t, found.view, 1)
}

func TestACancelledCampaignReturnsWhileEtcdIsUnreachable(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	await(t, stand(t, at(etcd.Client()), "a", nil))
	proxy := etcdtest.NewProxy(t, etcd.Endpoint())
	e := at(etcdtest.Dial(t, proxy.Addr()))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := e.Campaign(ctx, Candidate{Address: "b"}, func(context.Context, string) bool {
			proxy.BlackHole()
			cancel()
			return false
		})
		ended <- err
	}()
	require.ErrorIs(t, await(t, ended), context.Canceled)
}

func TestADeposedLeaderIsFencedAndItsSuccessorWarned(t *testing.T) {
	t.Parallel()
	e := at(etcdtest.Start(t).Client())
	first := await(t, stand(t, e, "a", nil))
	next := stand(t, e, "b", nil)
	// The one that raises the alarm is not the one that wins.
	stand(t, e, "c", func(_ context.Context, address string) bool { return address == "a" })

	require.True(t, await(t, next).Usurped())
	require.ErrorIs(t, write(t, first), ErrLost)
	await(t, first.Lost())
}

func TestWatchTCPFindsAClosedPortOnlyAfterReachingIt(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().String()
	gone := make(chan bool)
	go func() { gone <- WatchTCP(t.Context(), address) }()

	dropped, err := listener.Accept()
	require.NoError(t, err)
	require.NoError(t, dropped.Close())
	held, err := listener.Accept() // a broken connection alone is no alarm
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	require.NoError(t, held.Close())
	require.True(t, await(t, gone))

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.False(t, WatchTCP(ctx, address))
}

func TestObserveFollowsThroughOutageAndCompaction(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	client := etcd.Client()
	proxy := etcdtest.NewProxy(t, etcd.Endpoint())
	var seen atomic.Pointer[View]
	go at(etcdtest.Dial(t, proxy.Addr())).Observe(t.Context(), func(v View) { seen.Store(&v) })
	sees := func(want string) {
		t.Helper()
		require.Eventually(t, func() bool {
			view, got := seen.Load(), ""
			if view == nil {
				return false
			}
			for _, candidate := range *view {
				got += candidate.Address
			}
			return got == want
		}, patience, poll)
	}
	sees("")
	first := await(t, stand(t, at(client), "a", nil))
	standby := stand(t, at(client), "b", nil)
	sees("ab")

	proxy.BlackHole()
	sees("")
	require.NoError(t, first.Resign())
	second := await(t, standby)
	put, err := client.Put(t.Context(), "/other", "")
	require.NoError(t, err)
	_, err = client.Compact(t.Context(), put.Header.Revision)
	require.NoError(t, err)
	proxy.Heal()
	sees("b")
	require.Equal(t, second.Number(), (*seen.Load())[0].Term)
}

func TestARestoreThatRevivesAnOlderCandidateEndsTheTerm(t *testing.T) {
	t.Parallel()
	etcd := etcdtest.Start(t)
	e := at(etcd.Client())
	first := await(t, stand(t, e, "a", nil))
	standby := stand(t, e, "b", nil)
	restore := etcd.Snapshot()
	require.NoError(t, first.Resign())
	second := await(t, standby)

	restore()
	await(t, second.Lost())
	require.NoError(t, second.Resign())
	third := await(t, stand(t, e, "b", nil))
	require.Eventually(t, trusted(third), patience, poll)
}
