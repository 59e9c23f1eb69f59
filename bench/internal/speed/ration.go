package speed

import (
	"context"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	envoy "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/ration-limiter/ration/bench/internal/rig"
	"github.com/ration-limiter/ration/client"
)

// belowDaemon is a contender that needs a leader and a daemon. TLS is between it and the daemon.
func belowDaemon(name string, connect func(context.Context, *rig.Rig, *rig.Server) (subject, error)) contender {
	return contender{name, ration, func(ctx context.Context, r *rig.Rig, w work) (subject, error) {
		leader, err := r.Leader(ctx, w.rules(), rig.Options{})
		if err != nil {
			return subject{}, err
		}
		daemon, err := r.Daemon(ctx, leader, rig.Options{TLS: w.tls})
		if err != nil {
			return subject{}, err
		}
		return connect(ctx, r, daemon)
	}}
}

var goClient = belowDaemon("Ration client", func(ctx context.Context, r *rig.Rig, daemon *rig.Server) (subject, error) {
	c, err := client.Connect(ctx, daemon.Address, client.WithTLS(daemon.TLS))
	if err != nil {
		return subject{}, err
	}
	r.Defer(func() { _ = c.Close() })
	limiter := c.Limiter(ruleName)
	return subject{decide: each(func(key string) (bool, error) {
		decision, err := limiter.Allow(context.Background(), key)
		return decision.Allowed && !decision.Outage, err
	})}, nil
})

var daemonGRPC = belowDaemon("Ration daemon, gRPC", checkOverGRPC)

var daemonHTTP = belowDaemon("Ration daemon, HTTP", checkOverHTTP)

var daemonEnvoy = belowDaemon("Ration daemon, Envoy's protocol", func(_ context.Context, r *rig.Rig, daemon *rig.Server) (subject, error) {
	conn, err := dial(r, daemon)
	service := envoy.NewRateLimitServiceClient(conn)
	return subject{decide: each(func(key string) (bool, error) {
		response, err := service.ShouldRateLimit(context.Background(), &envoy.RateLimitRequest{
			Domain:      ruleName,
			Descriptors: []*common.RateLimitDescriptor{{Entries: []*common.RateLimitDescriptor_Entry{{Key: "user", Value: key}}}},
		})
		// A descriptor that matched no rule would be OK too, but without a limit.
		return response.GetOverallCode() == envoy.RateLimitResponse_OK && response.GetStatuses()[0].GetCurrentLimit() != nil, err
	})}, err
})

var guardedHandler = contender{"Ration middleware", ration, func(ctx context.Context, r *rig.Rig, w work) (subject, error) {
	leader, err := r.Leader(ctx, w.rules(), rig.Options{})
	if err != nil {
		return subject{}, err
	}
	server, err := startEmpty(ctx, r, w, "--leader", leader.Address)
	if err != nil {
		return subject{}, err
	}
	return getOverHTTP(ctx, r, server)
}}
