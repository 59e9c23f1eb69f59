package middleware_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/backoff"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/middleware"
)

// guarded serves gRPC's health service, which has a unary call and a stream.
func guarded(t *testing.T, guard *middleware.GRPC, options ...grpc.DialOption) healthv1.HealthClient {
	t.Helper()
	listener := bufconn.Listen(1 << 16)
	server := grpc.NewServer(grpc.UnaryInterceptor(guard.Unary), grpc.StreamInterceptor(guard.Stream))
	healthv1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///guarded", append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return healthv1.NewHealthClient(conn)
}

func call(ctx context.Context, client healthv1.HealthClient, tenant string) (trailer metadata.MD, err error) {
	_, err = client.Check(metadata.AppendToOutgoingContext(ctx, "tenant", tenant), &healthv1.HealthCheckRequest{}, grpc.Trailer(&trailer))
	return trailer, err
}

func watch(ctx context.Context, client healthv1.HealthClient) error {
	stream, err := client.Watch(ctx, &healthv1.HealthCheckRequest{})
	if err == nil {
		_, err = stream.Recv()
	}
	return err
}

func TestGRPCRefusalsCarryDetailsAndJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guarded(t, &middleware.GRPC{
			Limiter: limiter(t, "api"), Key: middleware.Metadata("Tenant"),
			Cost: func(context.Context, middleware.Call) int64 { return 2 },
		})
		for _, tenant := range []string{"acme", "globex"} {
			_, err := call(t.Context(), client, tenant)
			require.NoError(t, err)
		}
		waits := map[time.Duration]bool{}
		for range 10 {
			trailer, err := call(t.Context(), client, "acme")
			require.Equal(t, codes.ResourceExhausted, status.Code(err))
			details := status.Convert(err).Details()
			require.Len(t, details, 2)
			assert.IsType(t, &errdetails.RetryInfo{}, details[0])
			assert.IsType(t, &errdetails.QuotaFailure{}, details[1])
			wait, ok := backoff.Pushback(nil, trailer)
			require.True(t, ok)
			assert.InDelta(t, 66, wait.Seconds(), 6.01)
			waits[wait] = true
		}
		assert.Greater(t, len(waits), 1)

		trailer, err := call(t.Context(), client, "banned")
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		assert.Equal(t, []string{"-1"}, trailer.Get(backoff.PushbackTrailer))
	})
}

func TestGRPCAdmitsAndCountsUntilRulesArrive(t *testing.T) {
	guard := &middleware.GRPC{Limiter: agenttest.NotReady(t).Limiter("api")}
	_, err := call(t.Context(), guarded(t, guard), "")
	require.NoError(t, err)
	assert.EqualValues(t, 1, guard.Unchecked())
}

func TestGRPCStreamsHoldAPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := guarded(t, &middleware.GRPC{Limiter: limiter(t, "pool")})
		first, end := context.WithCancel(t.Context())
		require.NoError(t, watch(first, client))
		assert.Equal(t, codes.ResourceExhausted, status.Code(watch(t.Context(), client)))
		end()
		synctest.Wait()
		require.NoError(t, watch(t.Context(), client))
	})
}

func TestPeerAddress(t *testing.T) {
	ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.ParseIP("2001:db8::1"), Port: 80}})
	ctx = metadata.NewIncomingContext(ctx, metadata.Pairs("x-forwarded-for", "198.51.100.7"))
	assert.Equal(t, "2001:db8::/64", middleware.PeerAddress()(ctx, middleware.Call{}))
}

func TestGRPCCallerRetriesWhenTheServerSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int32
		guard := &middleware.GRPC{Limiter: limiter(t, "api"), Key: middleware.Metadata("tenant"), Cost: func(context.Context, middleware.Call) int64 {
			tries.Add(1)
			return 2
		}}
		client := guarded(t, guard, grpc.WithUnaryInterceptor((&middleware.GRPCCaller{Limiter: limiter(t, "pool")}).Unary))
		start := time.Now()
		for range 2 {
			_, err := call(t.Context(), client, "acme")
			require.NoError(t, err)
		}
		assert.GreaterOrEqual(t, time.Since(start), time.Minute)
		assert.EqualValues(t, 3, tries.Load())

		_, err := call(t.Context(), client, "banned")
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		assert.EqualValues(t, 4, tries.Load(), "a negative pushback forbids a retry")
	})
}

func TestGRPCCallerPausesTheFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		caller := &middleware.GRPCCaller{Limiter: limiter(t, "huge"), PauseFleet: true, Retry: backoff.Policy{Attempts: 1}}
		client := guarded(t, &middleware.GRPC{Limiter: limiter(t, "api")}, grpc.WithUnaryInterceptor(caller.Unary))
		for range 3 {
			_, _ = call(t.Context(), client, "")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := call(ctx, client, "")
		require.ErrorIs(t, err, agent.ErrShed)
		assert.Equal(t, codes.ResourceExhausted, status.Code(err))
	})
}

func TestGRPCCallerHoldsAPermitForAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		caller := &middleware.GRPCCaller{Limiter: limiter(t, "pool")}
		client := guarded(t, &middleware.GRPC{Limiter: limiter(t, "huge")}, grpc.WithStreamInterceptor(caller.Stream))
		first, end := context.WithTimeout(t.Context(), time.Minute)
		defer end()
		start := time.Now()
		require.NoError(t, watch(first, client))
		require.NoError(t, watch(t.Context(), client))
		assert.InDelta(t, 60, time.Since(start).Seconds(), 1)
	})
}
