package daemon

import (
	"errors"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/internal/protocol/stream"
)

// registerRelay splits the host's shares among the processes whose agent library
// connects to the daemon, until stop is closed.
func registerRelay(server *grpc.Server, host *verbs.Agent, guard *access.Guard, log *zap.Logger, stop <-chan struct{}) {
	relay := host.Core.Relay(host.Hello.ID)
	stream.Register(server, guard, log, func(s *stream.Stream) error {
		err := s.Serve(stop, relay, func() (time.Duration, bool) { return host.Now(), true })
		if errors.Is(err, stream.ErrStopped) {
			return daemonapi.WithStatus(errStopping)
		}
		return err
	})
}
