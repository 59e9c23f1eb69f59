package verbs

import (
	"context"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/tokens"
)

// Wait waits until it has spent n tokens, or sheds the call.
func (l *Limiter) Wait(ctx context.Context, key string, n int64) error {
	if t := l.atHand(ctx); t != nil && !marked(key) {
		found := t.Find(key)
		_, ok := found.Take(n)
		if !ok && t.MayDraw() {
			_, ok = t.Draw(l.agent.Now(), found, key, n)
		}
		if ok {
			return nil
		}
	}
	_, err := l.queue(ctx, key, n, core.Spend)
	return err
}

// queue waits for the first rules, and then for the call's turn.
func (l *Limiter) queue(ctx context.Context, key string, n int64, verb core.Verb) (ration.Decision, error) {
	a := l.agent
	if err := a.awaitRulesPatiently(ctx); err != nil {
		return ration.Decision{}, err
	}
	t, err := l.awaitTable(ctx)
	if err != nil {
		return ration.Decision{}, err
	}
	request := core.Request{Table: t, Key: a.stored(t, key), Cost: n, Verb: verb}
	if t.Rule().Shadow || n == 0 {
		return a.decide(ctx, &request)
	}
	now := a.Now()
	if decision, ok := a.Core.Pass(now, &request); ok {
		return decision, nil
	}
	deadline := tokens.Forever
	if at, ok := ctx.Deadline(); ok {
		deadline = tokens.Add(now, max(time.Until(at), 0))
	}
	pending := a.newPending()
	pending.call = a.Core.Wait(now, &request, deadline, pending.done)
	decision, err := pending.Await(ctx)
	if err == nil && !decision.Allowed {
		err = &ration.ShedError{Rule: l.rule, RetryAfter: decision.RetryAfter}
	}
	return decision, err
}
