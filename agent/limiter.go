package agent

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Limiter applies one rule. Each key has a bucket of its own, which starts full.
type Limiter struct {
	agent *Agent
	rule  string
	known atomic.Pointer[core.Table]
}

// Name returns the rule's name.
func (l *Limiter) Name() string { return l.rule }

func (l *Limiter) table(ctx context.Context, patient bool) (*core.Table, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if t := l.known.Load(); t != nil && !t.Deleted() {
		return t, nil
	}
	t, err := l.agent.table(ctx, l.rule, patient)
	l.known.Store(t)
	return t, err
}

// ready returns the rule's table if it is at hand and the call may go ahead, or nil.
func (l *Limiter) ready(ctx context.Context) *core.Table {
	if ctx.Err() != nil {
		return nil
	}
	return l.known.Load()
}

// Limit returns the limit that applies to a key.
func (l *Limiter) Limit(key string) (rules.Limit, error) {
	t, err := l.table(context.Background(), false)
	if err != nil {
		return rules.Limit{}, err
	}
	return *t.Rule().Match(key).Limit, nil
}

// Allow spends one token if there is one. A refusal costs nothing.
func (l *Limiter) Allow(ctx context.Context, key string) (decision Decision, err error) {
	err = l.allow(ctx, key, 1, &decision)
	return
}

// AllowN spends n tokens if they are all there. With n zero it is Peek.
func (l *Limiter) AllowN(ctx context.Context, key string, n int64) (decision Decision, err error) {
	err = l.allow(ctx, key, n, &decision)
	return
}

// allow writes into the frame of the user's own function, where Allow is inlined.
// Returning a Decision from a real call takes half as long as making it.
func (l *Limiter) allow(ctx context.Context, key string, n int64, d *Decision) (err error) {
	t := l.ready(ctx)
	if t == nil {
		*d, err = l.decide(ctx, key, n, core.Spend)
		return err
	}
	found := t.Find(key)
	d.Allowed, d.Rule = true, l.rule
	if found.TakeOwn(n, &d.Remaining) {
		return nil
	}
	if d.Allowed = false; found.Stocked() {
		if d.Remaining, d.Allowed = found.Retake(n); d.Allowed {
			return nil
		}
	}
	now := l.agent.driver.Now()
	switch {
	case l.agent.core.Quick(now, found, n, (*core.Outcome)(d)):
	case t.Deleted():
		*d, err = l.decide(ctx, key, n, core.Spend)
	default:
		*d, err = l.agent.decide(ctx, now, &core.Request{Table: t, Key: key, Cost: n, Found: found})
	}
	return err
}

// Peek spends nothing. Its decision says whether one token, or permit, is free.
func (l *Limiter) Peek(ctx context.Context, key string) (Decision, error) {
	return l.decide(ctx, key, 0, core.Look)
}

func (l *Limiter) decide(ctx context.Context, key string, n int64, verb core.Verb) (Decision, error) {
	t, err := l.table(ctx, false)
	if err != nil {
		return Decision{}, err
	}
	found := t.Find(key)
	if n == 0 {
		if remaining, ok := found.Take(0); ok {
			return Decision{Allowed: true, Remaining: remaining, Rule: l.rule}, nil
		}
	}
	return l.agent.decide(ctx, l.agent.driver.Now(), &core.Request{Table: t, Key: key, Cost: n, Verb: verb, Found: found})
}

// Wait is WaitN for one token.
func (l *Limiter) Wait(ctx context.Context, key string) error { return l.WaitN(ctx, key, 1) }

// WaitN waits until it has spent n tokens. Callers are served in order. One that
// could not be served before the context's deadline gets a *ShedError at once,
// and one whose context ends has spent nothing.
func (l *Limiter) WaitN(ctx context.Context, key string, n int64) error {
	if t := l.ready(ctx); t != nil {
		if _, ok := t.Find(key).Take(n); ok {
			return nil
		}
	}
	_, err := l.wait(ctx, key, n, core.Spend)
	return err
}

func (l *Limiter) wait(ctx context.Context, key string, n int64, verb core.Verb) (Decision, error) {
	t, err := l.table(ctx, true)
	if err != nil {
		return Decision{}, err
	}
	if t.Rule().Shadow || n == 0 {
		return l.decide(ctx, key, n, verb)
	}
	a := l.agent
	now, request := a.driver.Now(), core.Request{Table: t, Key: key, Cost: n, Verb: verb}
	if outcome, ok := a.core.Pass(now, &request); ok {
		return Decision(outcome), nil
	}
	deadline := tokens.Forever
	if at, ok := ctx.Deadline(); ok {
		deadline = tokens.Add(now, max(time.Until(at), 0))
	}
	reply := a.newReply()
	decision, err := a.await(ctx, a.core.Wait(now, &request, deadline, reply.done), reply)
	if err == nil && !decision.Allowed {
		err = &ShedError{Rule: l.rule, RetryAfter: decision.RetryAfter}
	}
	return decision, err
}

// Refund gives n tokens back, up to the burst.
func (l *Limiter) Refund(ctx context.Context, key string, n int64) error {
	t, err := l.table(ctx, false)
	if err != nil || t.Find(key).Refund(n) {
		return err
	}
	return l.agent.core.Refund(l.agent.driver.Now(), t, key, n)
}

// Charge spends n tokens whether or not they are there. What is lacking becomes
// the key's debt, which the whole fleet repays before it admits more.
func (l *Limiter) Charge(ctx context.Context, key string, n int64) error {
	t, err := l.table(ctx, false)
	if err != nil {
		return err
	}
	if _, ok := t.Find(key).Take(n); ok {
		return nil
	}
	return l.agent.core.Charge(l.agent.driver.Now(), t, key, n)
}

// Pause refuses a key on every host for d, which is at most a week. It never
// shortens a pause.
func (l *Limiter) Pause(ctx context.Context, key string, d time.Duration) error {
	t, err := l.table(ctx, false)
	if err != nil {
		return err
	}
	return l.agent.core.Pause(l.agent.driver.Now(), t, key, d)
}
