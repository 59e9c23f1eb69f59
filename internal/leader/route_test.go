package leader_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ration-limiter/ration/internal/base/dial"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/wire"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

func dialReplica(t *testing.T, r *leadertest.Replica) *grpc.ClientConn {
	t.Helper()
	conn, err := dial.NewClient(r.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func join(t *testing.T, r *leadertest.Replica, failed string) *wire.Client {
	t.Helper()
	client, err := wire.Open(t.Context(), dialReplica(t, r), protocol.Hello{ID: 1}, nil, failed)
	require.NoError(t, err)
	return client
}

func probe(t *testing.T, r *leadertest.Replica, unconfirmed string) *wire.Client {
	t.Helper()
	client, err := wire.Probe(t.Context(), dialReplica(t, r), protocol.Hello{ID: 1}, unconfirmed)
	require.NoError(t, err)
	return client
}

// ending returns how a stream ends that must not be served.
func ending(t *testing.T, client *wire.Client) error {
	t.Helper()
	for {
		_, served, err := client.Recv()
		require.False(t, served)
		if err != nil {
			return err
		}
	}
}

func redirectTo(r *leadertest.Replica) error { return &wire.RedirectError{Address: r.Address} }

func TestOnlyAConfirmedLeaderAnswersAProbeWithItsOwnAddress(t *testing.T) {
	t.Parallel()
	first, second := withStandby(t, hourly)
	require.Equal(t, redirectTo(first), ending(t, probe(t, first, "other:1")))
	require.Equal(t, redirectTo(first), ending(t, probe(t, second, "other:1")))
	require.Zero(t, first.Metric("ration_leader_agents"))

	held := probe(t, second, first.Address)
	first.EtcdLink.BlackHole()
	first.AwaitMetric("ration_leader_unconfirmed", 1)
	require.ErrorContains(t, ending(t, probe(t, first, "other:1")), "cannot confirm with etcd")
	require.Equal(t, redirectTo(second), ending(t, held))
}

func TestAStandbyWithoutEtcdNamesTheLastLeaderUnlessThatHasJustFailed(t *testing.T) {
	t.Parallel()
	first, second := withStandby(t, hourly)
	first.Etcd.Stop()
	second.AwaitMetric("ration_leader_replicas", 0)
	held := probe(t, second, "other:1")
	require.Equal(t, redirectTo(first), ending(t, join(t, second, "")))
	require.ErrorContains(t, ending(t, join(t, second, first.Address)), "knows of no leader")

	// A probe outlasts the longest hold of any other stream, which ends before a second sign of life.
	for range 2 {
		_, served, err := held.Recv()
		require.NoError(t, err)
		require.False(t, served)
	}
}
