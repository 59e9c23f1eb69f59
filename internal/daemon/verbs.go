package daemon

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
	"github.com/ration-limiter/ration/rules"
)

// service is the one implementation of every verb. gRPC calls it directly, and
// the HTTP and batch doors call the same methods.
type service struct {
	daemonv1.UnimplementedDaemonServiceServer
	agent *verbs.Agent
	guard *access.Guard
	holds *holds
	// stopping ends when the daemon stops, and with it every wait and stream.
	stopping context.Context

	maxWaiters int64
	waiters    atomic.Int64
	unchecked  atomic.Uint64
}

// begun is a call for a decision, which is decided or else pending. The methods
// that begin one block only before the first rules have arrived.
type begun struct {
	rule     string
	decision ration.Decision
	pending  *verbs.Pending
	err      error
	// grant, if set, gives the caller the reservation or permit of an admitted call.
	grant func(context.Context, ration.Decision) (*daemonv1.Decision, error)
}

// await blocks only if the call is pending.
func (b begun) await(ctx context.Context) (ration.Decision, error) {
	if b.pending != nil {
		return b.pending.Await(ctx)
	}
	return b.decision, b.err
}

// finish is await, worded for the caller.
func (b begun) finish(ctx context.Context) (*daemonv1.Decision, error) {
	decision, err := b.await(ctx)
	if err == nil && decision.Allowed && b.grant != nil {
		return b.grant(ctx, decision)
	}
	return decided(b.rule, decision, err)
}

func (s *service) Check(ctx context.Context, request *daemonv1.CheckRequest) (*daemonv1.Decision, error) {
	return s.beginCheck(ctx, request).finish(ctx)
}

func (s *service) beginCheck(ctx context.Context, request *daemonv1.CheckRequest) (call begun) {
	if request.All == nil {
		return s.beginAllow(ctx, ration.Check{Rule: request.GetRule(), Key: request.GetKey(), Cost: costOrOne(request.Cost)})
	}
	checks, err := checksOf(ctx, request)
	if err == nil {
		err = s.agent.AwaitRules(ctx)
	}
	if err != nil {
		return begun{err: err}
	}
	call.pending, call.err = s.agent.BeginAllowAll(checks, &call.decision)
	return call
}

func (s *service) beginAllow(ctx context.Context, check ration.Check) (call begun) {
	limiter, err := s.limiter(ctx, check.Rule)
	if err == nil {
		err = s.agent.AwaitRules(ctx)
	}
	if err != nil {
		return begun{err: err}
	}
	call.rule = check.Rule
	call.pending, call.err = limiter.BeginAllow(check.Key, check.Cost, &call.decision)
	return call
}

func checksOf(ctx context.Context, request *daemonv1.CheckRequest) ([]ration.Check, error) {
	if request.GetRule() != "" || request.GetKey() != "" || request.Cost != nil {
		return nil, invalid(`give "all", or "rule", "key" and "cost", but not both`)
	}
	if count := len(request.GetAll()); count == 0 || count > ration.MaxChecks {
		return nil, invalid(fmt.Sprintf(`"all" takes 1 to %d checks, not %d`, ration.MaxChecks, count))
	}
	checks := make([]ration.Check, len(request.GetAll()))
	for i, check := range request.GetAll() {
		// This also rejects a JSON null, which leaves check nil.
		if err := mayUse(ctx, check.GetRule()); err != nil {
			return nil, err
		}
		checks[i] = ration.Check{Rule: check.GetRule(), Key: check.GetKey(), Cost: costOrOne(check.Cost)}
	}
	return checks, nil
}

func (s *service) Refund(ctx context.Context, request *daemonv1.AmountRequest) (*daemonv1.Done, error) {
	limiter, err := s.limiter(ctx, request.GetRule())
	if err != nil {
		return nil, err
	}
	return done(limiter.Refund(request.GetKey(), costOrOne(request.Cost)))
}

func (s *service) Charge(ctx context.Context, request *daemonv1.AmountRequest) (*daemonv1.Done, error) {
	limiter, err := s.limiter(ctx, request.GetRule())
	if err != nil {
		return nil, err
	}
	return done(limiter.Charge(request.GetKey(), costOrOne(request.Cost)))
}

func (s *service) Pause(ctx context.Context, request *daemonv1.PauseRequest) (*daemonv1.Done, error) {
	limiter, err := s.limiter(ctx, request.GetRule())
	if err != nil {
		return nil, err
	}
	if request.DurationMs == nil || request.GetDurationMs() < 0 {
		return nil, invalid(`"duration_ms" is required, and cannot be negative`)
	}
	return done(limiter.Pause(request.GetKey(), daemonapi.Duration(request.GetDurationMs())))
}

func (s *service) Describe(ctx context.Context, request *daemonv1.DescribeRequest) (*daemonv1.Limit, error) {
	limiter, err := s.limiter(ctx, request.GetRule())
	if err != nil {
		return nil, err
	}
	limit, err := limiter.Limit(request.GetKey())
	if err != nil {
		return nil, daemonapi.WithStatus(err)
	}
	return daemonapi.Limit(limit), nil
}

func (s *service) limiter(ctx context.Context, rule string) (*verbs.Limiter, error) {
	if err := mayUse(ctx, rule); err != nil {
		return nil, err
	}
	return s.agent.Limiter(rule), nil
}

// mayUse comes before any look-up, so that a confined token learns nothing of
// other rules, not even which exist.
func mayUse(ctx context.Context, rule string) error {
	switch {
	case rule == "":
		return invalid(`"rule" is required`)
	case len(rule) > rules.MaxKeyBytes:
		return invalid(`"rule" is too long to be a rule's name`)
	case !access.From(ctx).Sees(rule):
		return daemonapi.WithStatus(fmt.Errorf("%w: the token does not cover rule %q", ration.ErrForbidden, rule))
	}
	return nil
}

func costOrOne(cost *int64) int64 {
	if cost == nil {
		return 1
	}
	return *cost
}

func invalid(why string) error {
	return daemonapi.WithStatus(fmt.Errorf("%w: %s", ration.ErrInvalid, why))
}

func decided(rule string, decision ration.Decision, err error) (*daemonv1.Decision, error) {
	if err != nil {
		return nil, daemonapi.WithStatus(err)
	}
	decision.Rule = cmp.Or(decision.Rule, rule)
	return daemonapi.Decision(decision), nil
}

func done(err error) (*daemonv1.Done, error) {
	if err != nil {
		return nil, daemonapi.WithStatus(err)
	}
	return &daemonv1.Done{}, nil
}
