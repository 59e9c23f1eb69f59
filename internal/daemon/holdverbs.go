package daemon

import (
	"context"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/internal/protocol"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

const (
	// defaultPermitTTL is short because a vanished holder blocks others.
	defaultPermitTTL = 30 * time.Second
	// defaultReservationTTL outlasts a slow model's answer, and blocks nobody.
	defaultReservationTTL = 10 * time.Minute
)

func (s *service) Reserve(ctx context.Context, request *daemonv1.ReserveRequest) (*daemonv1.Decision, error) {
	return s.beginReserve(ctx, request).finish(ctx)
}

func (s *service) beginReserve(ctx context.Context, request *daemonv1.ReserveRequest) begun {
	limiter, held, err := s.prepareHold(ctx, request.GetRule(), request.GetKey(), request.GetTtlMs(), defaultReservationTTL)
	if err != nil {
		return begun{err: err}
	}
	check := ration.Check{Rule: request.GetRule(), Key: request.GetKey(), Cost: costOrOne(request.Cost)}
	began := s.agent.Now()
	call := s.beginAllow(ctx, check)
	call.grant = func(_ context.Context, decision ration.Decision) (*daemonv1.Decision, error) {
		held.reservation = &ration.Reservation{Decision: decision}
		limiter.Reserved(check.Key, check.Cost, began, held.reservation)
		verbs.DescribeReservation(held.reservation, &held.ticket)
		return s.keep(held, decision), nil
	}
	return call
}

func (s *service) Acquire(ctx context.Context, request *daemonv1.AcquireRequest) (*daemonv1.Decision, error) {
	if request.GetTimeoutMs() == 0 {
		return s.beginAcquire(ctx, request).finish(ctx)
	}
	limiter, held, err := s.prepareHold(ctx, request.GetRule(), request.GetKey(), request.GetTtlMs(), defaultPermitTTL)
	if err != nil {
		return nil, err
	}
	timeout, err := duration("timeout_ms", request.GetTimeoutMs(), 0)
	if err != nil {
		return nil, err
	}
	held.permit = &ration.Permit{}
	decision, err := s.queue(ctx, timeout, func(queued context.Context) (ration.Decision, error) {
		if err := s.agent.AwaitRules(queued); err == nil {
			limiter.KeepPermits(request.GetKey(), held.ticket.TTL)
		}
		_, err := limiter.Acquire(queued, request.GetKey(), held.permit)
		return held.permit.Decision, err
	})
	if err != nil || !decision.Allowed {
		return decided(held.rule(), decision, err)
	}
	return s.keepPermit(ctx, held)
}

func (s *service) beginAcquire(ctx context.Context, request *daemonv1.AcquireRequest) (call begun) {
	if request.GetTimeoutMs() != 0 {
		return begun{err: invalid("a call in a batch cannot wait; use Acquire itself")}
	}
	limiter, held, err := s.prepareHold(ctx, request.GetRule(), request.GetKey(), request.GetTtlMs(), defaultPermitTTL)
	if err == nil {
		err = s.agent.AwaitRules(ctx)
	}
	if err != nil {
		return begun{err: err}
	}
	call.rule = held.rule()
	limiter.KeepPermits(request.GetKey(), held.ticket.TTL)
	call.pending, call.err = limiter.BeginAcquire(request.GetKey(), &call.decision)
	call.grant = func(ctx context.Context, decision ration.Decision) (*daemonv1.Decision, error) {
		held.permit = &ration.Permit{Decision: decision}
		limiter.Acquired(request.GetKey(), held.permit)
		return s.keepPermit(ctx, held)
	}
	return call
}

func (s *service) prepareHold(ctx context.Context, rule, key string, ttlMillis int64, defaultTTL time.Duration) (*verbs.Limiter, *hold, error) {
	limiter, err := s.limiter(ctx, rule)
	if err != nil {
		return nil, nil, err
	}
	ttl, err := duration("ttl_ms", ttlMillis, defaultTTL)
	if err != nil {
		return nil, nil, err
	}
	ticket := core.Ticket{Key: protocol.Key{Rule: rule, Name: key}, TTL: ttl}
	return limiter, &hold{ticket: ticket}, daemonapi.WithStatus(s.holds.checkRoom(rule))
}

func (s *service) keepPermit(ctx context.Context, held *hold) (*daemonv1.Decision, error) {
	if err := ctx.Err(); err != nil {
		// The caller has gone, and would never learn the id.
		held.permit.Release()
		return nil, daemonapi.WithStatus(err)
	}
	verbs.DescribePermit(held.permit, &held.ticket)
	return s.keep(held, held.permit.Decision), nil
}

// keep gives an admitted call the id of its hold.
func (s *service) keep(held *hold, decision ration.Decision) *daemonv1.Decision {
	answer := daemonapi.Decision(decision)
	answer.TtlMs = held.ticket.TTL.Milliseconds()
	answer.Id = s.holds.add(held)
	return answer
}

func (s *service) Settle(ctx context.Context, request *daemonv1.SettleRequest) (*daemonv1.Done, error) {
	if request.GetId() == "" || request.Cost == nil {
		return nil, invalid(`"id" and "cost" are required`)
	}
	id := parseID(request.GetId())
	if err := s.takeOver(id); err != nil {
		return done(err)
	}
	return done(s.holds.settle(access.From(ctx), id, request.GetCost()))
}

func (s *service) Renew(ctx context.Context, request *daemonv1.RenewRequest) (*daemonv1.Done, error) {
	if request.GetId() == "" {
		return nil, invalid(`"id" is required`)
	}
	ttl, err := duration("ttl_ms", request.GetTtlMs(), 0)
	if err != nil {
		return nil, err
	}
	return done(s.renew(access.From(ctx), parseID(request.GetId()), ttl))
}

func (s *service) Release(ctx context.Context, request *daemonv1.ReleaseRequest) (*daemonv1.Done, error) {
	if request.GetId() == "" {
		return nil, invalid(`"id" is required`)
	}
	id := parseID(request.GetId())
	_ = s.takeOver(id) // Failing that, the permit has gone already or ends with its ttl.
	return done(s.holds.release(access.From(ctx), id))
}
