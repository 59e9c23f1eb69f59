// Command agent is Ration's host daemon: one agent that serves every process,
// language and proxy on its host.
package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/base/budget"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/daemon/envoy"
	"github.com/ration-limiter/ration/internal/serve"
)

type flags struct {
	Listen string        `default:"127.0.0.1:7410" help:"Address for gRPC, Envoy and the Go libraries: HOST:PORT or unix:///PATH."`
	HTTP   string        `default:"127.0.0.1:7411" help:"Address for HTTP, health and metrics: HOST:PORT or unix:///PATH."`
	Name   string        `help:"Name shown for this host. The default is the host's own."`
	Linger time.Duration `default:"1s" help:"How long to keep serving after SIGTERM."`

	EnvoyChargeRefused bool `help:"Charge an Envoy descriptor's own hits_addend even when it is refused."`

	Upstream upstreamFlags `embed:"" group:"Reaching the leader"`
	Access   access.Flags  `embed:"" group:"Securing this daemon"`
	Limits   limitFlags    `embed:"" group:"Limits"`
}

type upstreamFlags struct {
	Leader     string `default:"127.0.0.1:7400" help:"The leader's replicas: HOST:PORT, with commas between."`
	CAFile     string `name:"ca-file" placeholder:"FILE" help:"CA that verifies the leader. Turns TLS on."`
	CertFile   string `placeholder:"FILE" help:"Client certificate, for a leader that asks for one."`
	KeyFile    string `placeholder:"FILE" help:"Key of that certificate."`
	ServerName string `help:"Name expected in the leader's certificate."`
	TokenFile  string `placeholder:"FILE" help:"Token for the leader, with the role use. RATION_TOKEN may hold one instead."`
}

type limitFlags struct {
	MaxConnections uint `default:"10000" help:"Most open connections on each address."`
	MaxWaiters     uint `default:"50000" help:"Most calls waiting for tokens or permits."`
	MaxHolds       uint `default:"500000" help:"Most outstanding reservations and permits."`
	MaxKeys        uint `help:"Most live keys of a rule on this host. The default is the rule's max_keys."`
}

// heapFloor is allocated and never touched. A daemon's own heap is so small that
// it would otherwise be collected every thousand requests.
const heapFloor = 4 << 20

func main() {
	floor := make([]byte, heapFloor)
	defer runtime.KeepAlive(floor)
	serve.Main("agent", "Ration's host daemon.", &flags{})
}

func (f *flags) Serve(ctx context.Context, log *zap.Logger) (err error) {
	if min(f.Limits.MaxConnections, f.Limits.MaxWaiters, f.Limits.MaxHolds) == 0 {
		return errors.New("--max-connections, --max-waiters and --max-holds must be at least 1")
	}
	config := daemon.Config{
		Log: log, Linger: f.Linger, MaxWaiters: int(f.Limits.MaxWaiters), MaxHolds: int(f.Limits.MaxHolds),
		Envoy: envoy.Options{ChargeRefused: f.EnvoyChargeRefused},
	}
	if config.Guard, err = access.New(f.Access, log, f.Listen, f.HTTP); err != nil {
		return err
	}
	if config.GRPC, err = serve.Listen(f.Listen, int(f.Limits.MaxConnections)); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer config.GRPC.Close()
	if config.HTTP, err = serve.Listen(f.HTTP, int(f.Limits.MaxConnections)); err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	defer config.HTTP.Close()
	if config.Agent, err = f.connect(ctx, log); err != nil {
		return fmt.Errorf("reaching the leader: %w", err)
	}
	log.Info("listening", zap.Stringer("grpc", config.GRPC.Addr()), zap.Stringer("http", config.HTTP.Addr()))
	return daemon.Serve(ctx, config)
}

func (f *flags) connect(ctx context.Context, log *zap.Logger) (*agent.Agent, error) {
	up := f.Upstream
	options := []agent.Option{agent.WithLogger(log), agent.WithTLSFiles(up.CAFile, up.CertFile, up.KeyFile, up.ServerName)}
	options = append(options, agent.WithKeyMemory(budget.Daemon.Size()))
	if up.TokenFile != "" {
		options = append(options, agent.WithTokenFile(up.TokenFile))
	}
	if f.Name != "" {
		options = append(options, agent.WithName(f.Name))
	}
	if f.Limits.MaxKeys > 0 {
		options = append(options, agent.WithMaxKeys(int(f.Limits.MaxKeys)))
	}
	return agent.Connect(ctx, up.Leader, options...)
}
