// Package daemon is the one door on a host: it offers an agent's verbs over
// gRPC and HTTP, to reverse proxies and to Envoy.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/internal/daemon/envoy"
	"github.com/ration-limiter/ration/internal/protocol/wire"
	"github.com/ration-limiter/ration/internal/serve"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

const (
	// DefaultMaxWaiters and DefaultMaxHolds are the defaults of Config's limits.
	DefaultMaxWaiters = 50_000
	DefaultMaxHolds   = 500_000

	// streamWorkers keep their grown stacks from call to call. When all are
	// busy, gRPC starts a goroutine as it otherwise would.
	streamWorkers = 64
	// maxStreams is per connection, and leaves room beside every waiter.
	maxStreams     = 1 << 16
	maxHeaderBytes = 64 << 10
	// handshakeTimeout bounds a connection that never speaks.
	handshakeTimeout = 10 * time.Second
	// stopTimeout is how long calls in flight may delay a stop.
	stopTimeout = time.Second
)

// Config is what a daemon serves, and where.
type Config struct {
	Agent *agent.Agent
	Guard *access.Guard
	Log   *zap.Logger
	// GRPC and HTTP are closed by Serve.
	GRPC, HTTP net.Listener
	// Linger is how long to keep serving after being told to stop.
	Linger time.Duration
	// MaxWaiters bounds the calls that wait, and MaxHolds the outstanding
	// reservations and permits. Zero means the default.
	MaxWaiters, MaxHolds int
	Envoy                envoy.Options
}

// Serve serves until Linger after ctx ends, and then closes the agent.
func Serve(ctx context.Context, config Config) error {
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	host := verbs.Behind(config.Agent)
	calls := &service{
		agent: host, guard: config.Guard, stopping: serving,
		holds:      newHolds(cmp.Or(config.MaxHolds, DefaultMaxHolds), host.Core.Tickets(), host.Now),
		maxWaiters: int64(cmp.Or(config.MaxWaiters, DefaultMaxWaiters)),
	}
	rateLimits, checks := envoy.New(config.Agent, config.Envoy), health.NewServer()
	relaying, stopRelaying := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRelaying()

	server := grpc.NewServer(grpcOptions(config.Guard)...)
	daemonv1.RegisterDaemonServiceServer(server, calls)
	ratelimitv3.RegisterRateLimitServiceServer(server, rateLimits)
	healthv1.RegisterHealthServer(server, checks)
	reflection.Register(server)
	registerRelay(relaying, server, calls.agent, config.Guard, config.Log)
	setHealth(checks, healthv1.HealthCheckResponse_NOT_SERVING)

	mux := serve.Mux(config.Guard, newRegistry(config.Agent, calls, rateLimits), func() error { return readiness(ctx, config.Agent) })
	calls.route(mux)

	var grpcErr, httpErr error
	var grpcDoor, httpDoor sync.WaitGroup
	grpcDoor.Go(func() {
		defer stop()
		if err := server.Serve(config.GRPC); err != nil && !errors.Is(err, grpc.ErrServerStopped) {
			grpcErr = fmt.Errorf("serve gRPC: %w", err)
		}
	})
	httpDoor.Go(func() {
		defer stop()
		httpErr = serve.HTTP(serving, config.HTTP, mux, config.Guard, config.Log)
	})
	followLife(ctx, serving, config, checks)

	// New calls are turned away first. The processes' streams stay open while
	// the agent closes, since it takes their shares back over them.
	stop()
	grpcDoor.Go(server.GracefulStop)
	httpDoor.Wait()
	calls.holds.close()
	closeErr := config.Agent.Close()
	stopRelaying()
	// GracefulStop alone would wait for ever on a stream that stays open.
	defer time.AfterFunc(stopTimeout, server.Stop).Stop()
	grpcDoor.Wait()
	return errors.Join(grpcErr, httpErr, closeErr)
}

// followLife keeps gRPC's health true, and returns when it is time to stop.
func followLife(ctx, serving context.Context, config Config, checks *health.Server) {
	ready, told := config.Agent.Ready(), ctx.Done()
	var lingered <-chan time.Time
	for {
		select {
		case <-ready:
			ready = nil
			setHealth(checks, healthv1.HealthCheckResponse_SERVING)
			config.Log.Info("ready", zap.Int("rules", config.Agent.Rules().Len()))
		case <-told:
			// Traffic keeps arriving until every router has heard.
			told, lingered = nil, time.After(config.Linger)
			checks.Shutdown()
			config.Log.Info("stopping", zap.Duration("after", config.Linger))
		case <-lingered:
			return
		case <-serving.Done():
			return
		}
	}
}

func readiness(ctx context.Context, a *agent.Agent) error {
	switch {
	case ctx.Err() != nil:
		return errors.New("stopping")
	case a.Rules() == nil:
		return errors.New("no rules have arrived from a leader yet")
	}
	return nil
}

func setHealth(checks *health.Server, status healthv1.HealthCheckResponse_ServingStatus) {
	for _, name := range []string{"", daemonv1.DaemonService_ServiceDesc.ServiceName, ratelimitv3.RateLimitService_ServiceDesc.ServiceName} {
		checks.SetServingStatus(name, status)
	}
}

func grpcOptions(guard *access.Guard) []grpc.ServerOption {
	return append(guard.GRPCOptions(roleOf),
		wire.ServerCodec(),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(daemonapi.WindowBytes),
		grpc.StaticConnWindowSize(daemonapi.WindowBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.ConnectionTimeout(handshakeTimeout),
		// Pings in both directions find a peer that vanished during a wait.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, MaxConnectionIdle: time.Hour}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	)
}

// roleOf opens only health checks to all, because probes carry no token.
func roleOf(method string) access.Role {
	if strings.HasPrefix(method, "/grpc.health.v1.Health/") {
		return access.Public
	}
	return access.Use
}
