// Package envoy serves Envoy's RateLimitService from an agent.
package envoy

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/agent/verbs"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/rules"
)

// maxAnswerTime is the most of a caller's time that is kept for answering. Of
// Envoy's default 20 ms a quarter is kept.
const maxAnswerTime = 50 * time.Millisecond

// Options are the operator's choices.
type Options struct {
	// ChargeRefused charges a descriptor's own hits_addend even when the request
	// is refused, for costs that Envoy reports after the response.
	ChargeRefused bool
}

// Service implements envoy.service.ratelimit.v3.RateLimitService.
type Service struct {
	ratelimitv3.UnimplementedRateLimitServiceServer
	agent   *verbs.Agent
	options Options
	late    atomic.Uint64
}

// New returns a service that decides with a.
func New(a *agent.Agent, options Options) *Service {
	return &Service{agent: verbs.Behind(a).WithStoredKeys(), options: options}
}

// Late counts the requests whose deadline came before the leader's answer.
func (s *Service) Late() uint64 { return s.late.Load() }

// ShouldRateLimit charges all of a request's descriptors, or none.
func (s *Service) ShouldRateLimit(ctx context.Context, request *ratelimitv3.RateLimitRequest) (*ratelimitv3.RateLimitResponse, error) {
	if err := s.agent.CanDecide(); err != nil {
		// Envoy's failure_mode_deny decides.
		return nil, daemonapi.WithStatus(err)
	}
	hits, response, err := match(ctx, s.agent.Core.Rules(), request)
	if err == nil && len(hits) > 0 {
		err = s.decideInTime(ctx, hits)
	}
	if err != nil {
		return nil, daemonapi.WithStatus(err)
	}
	for _, h := range hits {
		if h.refused() {
			response.OverallCode = ratelimitv3.RateLimitResponse_OVER_LIMIT
		}
	}
	return response, nil
}

func (s *Service) decideInTime(ctx context.Context, hits []hit) error {
	if deadline, bounded := ctx.Deadline(); bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/4, maxAnswerTime)))
		defer cancel()
	}
	for _, h := range hits {
		if h.refund > 0 {
			if err := s.agent.Limiter(h.Rule).Refund(h.Key, h.refund); err != nil {
				return err
			}
		}
	}
	r := ruling{Service: s}
	if err := r.decide(ctx, hits); err != nil {
		return err
	}
	if r.wasLate {
		s.late.Add(1)
	}
	return s.chargeRefused(hits)
}

// ruling decides one request.
type ruling struct {
	*Service
	wasLate bool
}

// await completes a call that has begun. Outage policies decide it at the deadline.
func (s *ruling) await(ctx context.Context, pending *verbs.Pending, decision *ration.Decision) (err error) {
	if pending != nil {
		*decision, err = pending.AwaitOrDecide(ctx, func() { s.wasLate = true })
	}
	return err
}

func (s *ruling) decide(ctx context.Context, hits []hit) error {
	checks := make([]ration.Check, 0, len(hits))
	for _, h := range hits {
		switch {
		case h.neverFits():
			h.refuse(0)
		case h.Cost > 0:
			checks = append(checks, h.Check)
		case h.refund == 0:
			// A look is over the limit when there is nothing left.
			if err := s.look(ctx, h, 1); err != nil {
				return err
			}
		}
	}
	if len(checks) == 0 || slices.ContainsFunc(hits, hit.refused) {
		return nil
	}
	if len(checks) > ration.MaxChecks {
		return fmt.Errorf("%w: %d descriptors match a limit, and at most %d may", ration.ErrInvalid, len(checks), ration.MaxChecks)
	}
	var decision ration.Decision
	pending, err := s.agent.BeginAllowAll(checks, &decision)
	err = cmp.Or(err, s.await(ctx, pending, &decision))
	if err == nil {
		s.explain(ctx, hits, decision, len(checks) == 1)
	}
	return err
}

// explain turns the one decision into a status for each descriptor.
func (s *ruling) explain(ctx context.Context, hits []hit, decision ration.Decision, alone bool) {
	for _, h := range hits {
		switch {
		case h.Cost == 0 || h.neverFits():
		case alone:
			h.status.LimitRemaining = saturate(decision.Remaining)
		case decision.Allowed:
			_ = s.look(ctx, h, 0) // the decision stands without the detail
		default:
			_ = s.look(ctx, h, h.Cost)
		}
	}
	if decision.Allowed {
		return
	}
	// A token may have come since the refusal, so that no look shows its cause.
	spends := func(h hit) bool { return h.Cost > 0 && (alone || h.Rule == decision.Rule) && !h.rule.Shadow }
	cause := slices.IndexFunc(hits, func(h hit) bool { return spends(h) && h.refused() })
	if cause < 0 {
		cause = max(slices.IndexFunc(hits, spends), 0)
	}
	hits[cause].refuse(decision.RetryAfter)
}

// look fills in a descriptor's status, which is a refusal below need.
func (s *ruling) look(ctx context.Context, h hit, need int64) error {
	var level ration.Decision
	pending, err := s.agent.Limiter(h.Rule).BeginAllow(h.Key, 0, &level)
	if err := cmp.Or(err, s.await(ctx, pending, &level)); err != nil {
		return err
	}
	h.status.LimitRemaining = saturate(level.Remaining)
	admitsAll := level.Outage && h.rule.OnOutage == rules.Allow
	if need > 0 && !level.Allowed || need > max(level.Remaining, 1) && !admitsAll {
		h.refuse(level.RetryAfter)
	}
	return nil
}

// chargeRefused makes debt of the costs that a refused request has incurred already.
func (s *Service) chargeRefused(hits []hit) error {
	if !s.options.ChargeRefused || !slices.ContainsFunc(hits, hit.refused) {
		return nil
	}
	for _, h := range hits {
		if h.Cost > 0 && h.ownCost {
			if err := s.agent.Limiter(h.Rule).Charge(h.Key, h.Cost); err != nil {
				return err
			}
		}
	}
	return nil
}
