package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// defaultTimeout is below the idle timeouts of common HTTP clients and proxies.
const defaultTimeout = 30 * time.Second

var errStopping = fmt.Errorf("%w: the daemon is stopping", ration.ErrNotReady)

func (s *service) Wait(ctx context.Context, request *daemonv1.WaitRequest) (*daemonv1.Decision, error) {
	limiter, err := s.limiter(ctx, request.GetRule())
	if err != nil {
		return nil, err
	}
	fallback := defaultTimeout
	if _, bounded := ctx.Deadline(); bounded {
		fallback = daemonapi.MaxDuration
	}
	timeout, err := duration("timeout_ms", request.GetTimeoutMs(), fallback)
	if err != nil {
		return nil, err
	}
	decision, err := s.queue(ctx, timeout, func(queued context.Context) (ration.Decision, error) {
		if err := limiter.Wait(queued, request.GetKey(), costOrOne(request.Cost)); err != nil {
			return ration.Decision{}, err
		}
		// The cost is spent, so a look that fails only leaves remaining at 0.
		level, _ := limiter.Peek(queued, request.GetKey())
		return ration.Decision{Allowed: true, Remaining: level.Remaining, Outage: level.Outage}, nil
	})
	return decided(request.GetRule(), decision, err)
}

// queue runs a verb that waits. To a remote caller, being shed or running out
// of time is a refusal, not an error.
func (s *service) queue(ctx context.Context, timeout time.Duration, verb func(context.Context) (ration.Decision, error)) (ration.Decision, error) {
	defer s.waiters.Add(-1)
	if s.waiters.Add(1) > s.maxWaiters {
		return ration.Decision{}, fmt.Errorf("%w: %d calls are waiting already", daemonapi.ErrOverloaded, s.maxWaiters)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(s.stopping, cancel)()

	decision, err := verb(ctx)
	if shed, ok := errors.AsType[*ration.ShedError](err); ok {
		return ration.Decision{Rule: shed.Rule, RetryAfter: shed.RetryAfter}, nil
	}
	switch {
	case err == nil:
		return decision, nil
	case s.stopping.Err() != nil:
		return decision, errStopping
	case s.agent.Core.Rules() == nil:
		return decision, s.agent.CanDecide()
	case errors.Is(err, context.DeadlineExceeded):
		return ration.Decision{}, nil
	}
	return decision, err
}

// duration reads a field in milliseconds, where 0 means the fallback.
func duration(field string, millis int64, fallback time.Duration) (time.Duration, error) {
	if longest := daemonapi.MaxDuration.Milliseconds(); millis < 0 || millis > longest {
		return 0, invalid(fmt.Sprintf("%q must be from 0 to %d, not %d", field, longest, millis))
	}
	if millis == 0 {
		return fallback, nil
	}
	return daemonapi.Duration(millis), nil
}
