package daemon

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

const (
	// defaultPermitTTL is short because a vanished holder blocks others.
	defaultPermitTTL = 30 * time.Second
	// defaultReservationTTL outlasts a slow model's answer, and blocks nobody.
	defaultReservationTTL = 10 * time.Minute
)

func (s *service) Reserve(ctx context.Context, request *daemonv1.ReserveRequest) (*daemonv1.Decision, error) {
	limiter, held, err := s.prepareHold(ctx, request.GetRule(), request.GetTtlMs(), defaultReservationTTL)
	if err != nil {
		return nil, err
	}
	if held.reservation, err = limiter.Reserve(ctx, request.GetKey(), costOrOne(request.Cost)); err != nil {
		return nil, daemonapi.WithStatus(err)
	}
	return s.keep(held, held.reservation.Decision)
}

func (s *service) Acquire(ctx context.Context, request *daemonv1.AcquireRequest) (*daemonv1.Decision, error) {
	limiter, held, err := s.prepareHold(ctx, request.GetRule(), request.GetTtlMs(), defaultPermitTTL)
	if err != nil {
		return nil, err
	}
	timeout, err := duration("timeout_ms", request.GetTimeoutMs(), 0)
	if err != nil {
		return nil, err
	}
	take := func(permit *agent.Permit, err error) (agent.Decision, error) {
		if err != nil {
			return agent.Decision{}, err
		}
		held.permit = permit
		return permit.Decision, nil
	}
	var decision agent.Decision
	if timeout == 0 {
		decision, err = take(limiter.TryAcquire(ctx, request.GetKey()))
	} else {
		decision, err = s.queue(ctx, timeout, func(queued context.Context) (agent.Decision, error) {
			return take(limiter.Acquire(queued, request.GetKey()))
		})
	}
	if err == nil && decision.Allowed && ctx.Err() != nil {
		// The caller has gone, and would never learn the id.
		held.permit.Release()
		err = ctx.Err()
	}
	if err != nil {
		return nil, daemonapi.WithStatus(err)
	}
	return s.keep(held, decision)
}

func (s *service) prepareHold(ctx context.Context, rule string, ttlMillis int64, defaultTTL time.Duration) (*agent.Limiter, *hold, error) {
	limiter, err := s.limiter(ctx, rule)
	if err != nil {
		return nil, nil, err
	}
	ttl, err := duration("ttl_ms", ttlMillis, defaultTTL)
	if err != nil {
		return nil, nil, err
	}
	return limiter, &hold{rule: rule, ttl: ttl}, daemonapi.WithStatus(s.holds.checkRoom(rule))
}

func (s *service) keep(held *hold, decision agent.Decision) (*daemonv1.Decision, error) {
	answer, err := decided(held.rule, decision, nil)
	if decision.Allowed {
		answer.TtlMs = held.ttl.Milliseconds()
		answer.Id = s.holds.add(held)
	}
	return answer, err
}

func (s *service) Settle(ctx context.Context, request *daemonv1.SettleRequest) (*daemonv1.Done, error) {
	if request.GetId() == "" || request.Cost == nil {
		return nil, invalid(`"id" and "cost" are required`)
	}
	return done(s.holds.settle(access.From(ctx), request.GetId(), request.GetCost()))
}

func (s *service) Renew(ctx context.Context, request *daemonv1.RenewRequest) (*daemonv1.Done, error) {
	if request.GetId() == "" {
		return nil, invalid(`"id" is required`)
	}
	ttl, err := duration("ttl_ms", request.GetTtlMs(), 0)
	if err != nil {
		return nil, err
	}
	return done(s.holds.renew(access.From(ctx), request.GetId(), ttl))
}

func (s *service) Release(ctx context.Context, request *daemonv1.ReleaseRequest) (*daemonv1.Done, error) {
	if request.GetId() == "" {
		return nil, invalid(`"id" is required`)
	}
	return done(s.holds.release(access.From(ctx), request.GetId()))
}
