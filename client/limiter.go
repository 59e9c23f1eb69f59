package client

import (
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
	"github.com/ration-limiter/ration/rules"
)

// Limiter is one rule. It is a [ration.Limiter].
type Limiter struct {
	client *Client
	rule   string
}

// Name returns the rule's name.
func (l *Limiter) Name() string { return l.rule }

// Limit asks which limit applies to key.
func (l *Limiter) Limit(key string) (rules.Limit, error) {
	answer, err := l.call(context.Background(), key, &daemonv1.Call{Verb: &daemonv1.Call_Describe{
		Describe: &daemonv1.DescribeRequest{Rule: l.rule, Key: key},
	}})
	if err != nil {
		return rules.Limit{}, err
	}
	return daemonapi.FromLimit(answer.GetLimit()), nil
}

// Allow is AllowN with a cost of 1.
func (l *Limiter) Allow(ctx context.Context, key string) (ration.Decision, error) {
	return l.AllowN(ctx, key, 1)
}

// Peek looks without spending.
func (l *Limiter) Peek(ctx context.Context, key string) (ration.Decision, error) {
	return l.AllowN(ctx, key, 0)
}

// AllowN spends n if it fits now.
func (l *Limiter) AllowN(ctx context.Context, key string, n int64) (ration.Decision, error) {
	if err := sendable(l.rule, key); err != nil {
		return ration.Decision{}, err
	}
	got, err := l.client.link.exchange(ctx, request{check: ration.Check{Rule: l.rule, Key: key, Cost: n}})
	if err != nil || got.answer != nil {
		return l.client.decide(l.rule, got.answer.GetDecision(), err)
	}
	got.decision.Rule = l.rule
	return got.decision, nil
}

// Wait is WaitN with a cost of 1.
func (l *Limiter) Wait(ctx context.Context, key string) error { return l.WaitN(ctx, key, 1) }

// WaitN spends n as soon as it fits. A call that cannot be served before ctx's
// deadline, or within a day, gets an [*ration.ShedError].
func (l *Limiter) WaitN(ctx context.Context, key string, n int64) error {
	asked := &daemonv1.WaitRequest{Rule: l.rule, Key: key, Cost: &n, TimeoutMs: daemonapi.MaxDuration.Milliseconds()}
	_, err := l.wait(ctx, key, func(daemon daemonv1.DaemonServiceClient) (*daemonv1.Decision, error) {
		return daemon.Wait(ctx, asked)
	})
	return err
}

// Reserve spends an estimate if it fits now. Settle it within ten minutes.
func (l *Limiter) Reserve(ctx context.Context, key string, estimate int64) (*ration.Reservation, error) {
	answer, err := l.callToTheEnd(ctx, key, &daemonv1.Call{Verb: &daemonv1.Call_Reserve{
		Reserve: &daemonv1.ReserveRequest{Rule: l.rule, Key: key, Cost: &estimate},
	}})
	decision, err := l.client.decide(l.rule, answer.GetDecision(), err)
	if err != nil {
		return nil, err
	}
	id := answer.GetDecision().GetId()
	return ration.NewReservation(decision, func(actual int64) error {
		if id == "" {
			return nil // nothing was spent
		}
		_, err := l.client.link.call(context.Background(), &daemonv1.Call{Verb: &daemonv1.Call_Settle{
			Settle: &daemonv1.SettleRequest{Id: id, Cost: &actual},
		}})
		return err
	}), nil
}

// Refund gives n back, even if the context has ended.
func (l *Limiter) Refund(_ context.Context, key string, n int64) error {
	return l.report(key, &daemonv1.Call{Verb: &daemonv1.Call_Refund{Refund: &daemonv1.AmountRequest{Rule: l.rule, Key: key, Cost: &n}}})
}

// Charge spends n whether or not it fits, even if the context has ended.
func (l *Limiter) Charge(_ context.Context, key string, n int64) error {
	return l.report(key, &daemonv1.Call{Verb: &daemonv1.Call_Charge{Charge: &daemonv1.AmountRequest{Rule: l.rule, Key: key, Cost: &n}}})
}

// Pause refuses key on every host for d, even if the context has ended.
func (l *Limiter) Pause(_ context.Context, key string, d time.Duration) error {
	return l.report(key, &daemonv1.Call{Verb: &daemonv1.Call_Pause{
		Pause: &daemonv1.PauseRequest{Rule: l.rule, Key: key, DurationMs: new(daemonapi.Millis(d))},
	}})
}

// TryAcquire takes a permit if one is free now; see its Allowed.
func (l *Limiter) TryAcquire(ctx context.Context, key string) (*ration.Permit, error) {
	answer, err := l.callToTheEnd(ctx, key, &daemonv1.Call{Verb: &daemonv1.Call_Acquire{
		Acquire: &daemonv1.AcquireRequest{Rule: l.rule, Key: key},
	}})
	decision, err := l.client.decide(l.rule, answer.GetDecision(), err)
	if err != nil {
		return nil, err
	}
	return l.client.hold(decision, answer.GetDecision()), nil
}

// Acquire waits for a permit. The client renews it until it is released.
func (l *Limiter) Acquire(ctx context.Context, key string) (*ration.Permit, error) {
	asked := &daemonv1.AcquireRequest{Rule: l.rule, Key: key, TimeoutMs: daemonapi.MaxDuration.Milliseconds()}
	granted, err := l.wait(ctx, key, func(daemon daemonv1.DaemonServiceClient) (*daemonv1.Decision, error) {
		return daemon.Acquire(ctx, asked)
	})
	if err != nil {
		return nil, err
	}
	return l.client.hold(daemonapi.FromDecision(granted), granted), nil
}

func (l *Limiter) call(ctx context.Context, key string, call *daemonv1.Call) (*daemonv1.Answer, error) {
	if err := sendable(l.rule, key); err != nil {
		return nil, err
	}
	return l.client.link.call(ctx, call)
}

// report tells the daemon what has happened, which no context can undo. The
// client's timeout bounds it.
func (l *Limiter) report(key string, call *daemonv1.Call) error {
	_, err := l.call(context.Background(), key, call)
	return err
}

// callToTheEnd is for calls whose answer must not be lost, because it grants
// something to give back. The client's timeout still bounds them.
func (l *Limiter) callToTheEnd(ctx context.Context, key string, call *daemonv1.Call) (*daemonv1.Answer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return l.call(context.WithoutCancel(ctx), key, call)
}

// wait makes a call that waits, outside the stream so that it delays no other.
func (l *Limiter) wait(ctx context.Context, key string, verb waitingVerb) (*daemonv1.Decision, error) {
	if err := sendable(l.rule, key); err != nil {
		return nil, err
	}
	patient := l.client.outage != Allow
	var decision *daemonv1.Decision
	var err error
	if !patient {
		// A daemon without rules would hold the call until it has some.
		_, err = l.Limit(key)
	}
	if err == nil {
		decision, err = l.client.link.wait(ctx, patient, verb)
	}
	switch {
	case !patient && errors.Is(err, ration.ErrNotReady):
		l.client.logNoRules(err)
		return &daemonv1.Decision{Allowed: true, Outage: true, Rule: l.rule}, nil
	case err != nil || decision.GetAllowed():
		return decision, err
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, &ration.ShedError{Rule: decision.GetRule(), RetryAfter: daemonapi.Duration(decision.GetRetryAfterMs())}
}

// sendable keeps out of the stream what would break it for every caller.
func sendable(rule, key string) error {
	switch {
	case len(key) > rules.MaxKeyBytes || len(rule) > rules.MaxKeyBytes:
		return fmt.Errorf("%w: a key or a rule's name is longer than %d bytes", ration.ErrInvalid, rules.MaxKeyBytes)
	case !utf8.ValidString(key) || !utf8.ValidString(rule):
		return fmt.Errorf("%w: a key or a rule's name is not UTF-8", ration.ErrInvalid)
	}
	return nil
}
