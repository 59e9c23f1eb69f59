package daemon

import (
	"context"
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
// connects to the daemon, until ctx ends. While the leader rejects the daemon's
// credentials the processes are rejected too, or they would take it for an outage.
func registerRelay(ctx context.Context, server *grpc.Server, host *verbs.Agent, guard *access.Guard, log *zap.Logger) {
	relay := host.Core.Relay(host.Hello.ID)
	stream.Register(server, guard, log, func(s *stream.Stream) error {
		serving, stop := context.WithCancelCause(host.Standing.UntilRejected())
		defer stop(nil)
		defer context.AfterFunc(ctx, func() { stop(errStopping) })()
		if serving.Err() != nil {
			return daemonapi.WithStatus(context.Cause(serving))
		}
		err := s.Serve(serving.Done(), relay, func() (time.Duration, bool) { return host.Now(), true })
		if errors.Is(err, stream.ErrStopped) {
			return daemonapi.WithStatus(context.Cause(serving))
		}
		return err
	})
}
