package uplink_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/uplink"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/stream"
	"github.com/ration-limiter/ration/internal/protocol/wire"
)

type replica func(*stream.Stream) error

// leads serves a term until stop, and then sends its agent to the second replica, if any.
func leads(term int64, stop <-chan struct{}, replicas ...string) replica {
	return func(s *stream.Stream) error {
		s.Replicas = func() []string { return replicas }
		ledger := ledger.New(0, time.Now(), ledger.Config{Term: term})
		err := s.Serve(stop, ledger, func() (time.Duration, bool) { return 0, true })
		if len(replicas) > 1 {
			return s.Redirect(replicas[1])
		}
		return err
	}
}

func redirects(to string) replica { return func(s *stream.Stream) error { return s.Redirect(to) } }

func frozen(s *stream.Stream) error {
	<-s.Context().Done()
	return nil
}

// run connects an agent to replicas on simulated time. It returns the terms of
// its sessions, and a function that says when it has dialled so far.
func run(t *testing.T, replicas map[string]replica, addresses ...string) (terms <-chan int64, dials func() []time.Duration) {
	listeners := map[string]*bufconn.Listener{}
	for address, handle := range replicas {
		listener, server := bufconn.Listen(4096), grpc.NewServer(wire.ServerCodec())
		listeners[address] = listener
		stream.Register(server, access.Open(), zap.NewNop(), handle)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
	}
	var mu sync.Mutex
	var dialled []time.Duration
	began, sessions := time.Now(), make(chan int64, 1000)
	dial := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
		mu.Lock()
		dialled = append(dialled, time.Since(began))
		mu.Unlock()
		if listeners[address] == nil {
			return nil, errors.New("refused")
		}
		return listeners[address].DialContext(ctx)
	})
	config := uplink.Config{
		Addresses: addresses, Hello: protocol.Hello{ID: 1},
		DialOptions: []grpc.DialOption{dial, grpc.WithTransportCredentials(insecure.NewCredentials())},
	}
	go uplink.Run(t.Context(), config, func(_ context.Context, s uplink.Stream) error {
		update, err := s.Recv()
		sessions <- update.Term
		for err == nil {
			_, err = s.Recv()
		}
		return err
	})
	return sessions, func() []time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return dialled
	}
}

func TestRefusalsRedirectsAndHandoversTakeNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stop, failed := make(chan struct{}), make(chan string, 1)
		began := time.Now()
		terms, _ := run(t, map[string]replica{
			"standby:1": redirects("old:1"),
			"old:1":     leads(1, stop, "old:1", "new:1"),
			"new:1":     func(s *stream.Stream) error { failed <- s.Failed; return leads(2, nil)(s) },
		}, "dead:1", "standby:1")
		require.EqualValues(t, 1, <-terms)
		require.Zero(t, time.Since(began))

		time.Sleep(time.Minute)
		close(stop)
		require.EqualValues(t, 2, <-terms)
		require.Equal(t, "old:1", <-failed)
		require.Equal(t, time.Minute, time.Since(began))
	})
}

func TestAFrozenLeaderCostsHalfASecondAndAWaitingStandbyIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var freeze atomic.Bool
		stop := make(chan struct{})
		terms, dials := run(t, map[string]replica{"old:1": func(s *stream.Stream) error {
			if freeze.Swap(true) {
				return frozen(s)
			}
			return leads(1, stop, "old:1")(s)
		}, "standby:1": func(s *stream.Stream) error {
			assert.Equal(t, "old:1", s.Failed)
			for range 80 {
				assert.NoError(t, s.Waiting())
				time.Sleep(250 * time.Millisecond)
			}
			return leads(1, nil)(s)
		}}, "old:1", "standby:1")
		<-terms
		close(stop)
		<-terms
		require.Equal(t, []time.Duration{0, 0, 500 * time.Millisecond}, dials())
	})
}

func TestRepeatedFailuresBackOffToAtMostTwoSeconds(t *testing.T) {
	for name, replicas := range map[string]map[string]replica{
		"nobody listens":  nil,
		"a redirect loop": {"a:1": redirects("b:1"), "b:1": redirects("a:1")},
		"sessions collapse": {"a:1": func(s *stream.Stream) error {
			stop := make(chan struct{})
			time.AfterFunc(time.Millisecond, func() { close(stop) })
			return leads(1, stop)(s)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, dials := run(t, replicas, "a:1")
				time.Sleep(30 * time.Second)
				times := dials()
				require.Less(t, len(times), 400)
				require.Greater(t, times[len(times)-1], 27*time.Second)
				for i := 1; i < len(times); i++ {
					require.Less(t, times[i]-times[i-1], 2100*time.Millisecond)
				}
			})
		})
	}
}
