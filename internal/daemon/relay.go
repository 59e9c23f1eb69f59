package daemon

import (
	"errors"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/driver"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol/stream"
)

// Relay splits the host's shares among the processes whose agent library
// connects to the daemon.
type Relay struct {
	server ledger.Server
	now    func() time.Duration
}

// Attach is the option that ties the relay to the daemon's agent.
func (r *Relay) Attach() agent.Option {
	return func(config *driver.Config) {
		config.OnStart = func(d *driver.Driver) { r.server, r.now = d.Core.Relay(d.Hello.ID), d.Now }
	}
}

// register serves the agents' stream until stop is closed.
func (r *Relay) register(server *grpc.Server, guard *access.Guard, log *zap.Logger, stop <-chan struct{}) {
	stream.Register(server, guard, log, func(s *stream.Stream) error {
		err := s.Serve(stop, r.server, func() (time.Duration, bool) { return r.now(), true })
		if errors.Is(err, stream.ErrStopped) {
			return daemonapi.WithStatus(errStopping)
		}
		return err
	})
}
