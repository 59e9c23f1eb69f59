package verbs

import (
	"context"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/claim"
)

// Acquire waits for a permit. It fills in and returns an empty one.
func (l *Limiter) Acquire(ctx context.Context, key string, p *ration.Permit) (_ *ration.Permit, err error) {
	if t := l.atHand(ctx); t != nil && l.takeSpare(t, key, p) {
		return p, nil
	}
	if p.Decision, err = l.queue(ctx, key, 1, core.Acquire); err != nil {
		return nil, err
	}
	l.Acquired(key, p)
	return p, nil
}

// TryAcquire takes a permit if one is free. It fills in and returns an empty one.
func (l *Limiter) TryAcquire(ctx context.Context, key string, p *ration.Permit) (*ration.Permit, error) {
	t, err := l.awaitTable(ctx)
	if err != nil {
		return nil, err
	}
	if l.takeSpare(t, key, p) {
		return p, nil
	}
	if p.Decision, err = l.agent.decide(ctx, &core.Request{Table: t, Key: l.agent.stored(t, key), Cost: 1, Verb: core.Acquire}); err != nil {
		return nil, err
	}
	l.Acquired(key, p)
	return p, nil
}

// BeginAcquire is TryAcquire that does not block. Acquired turns its decision into a permit.
func (l *Limiter) BeginAcquire(key string, d *ration.Decision) (pending *Pending, err error) {
	t, err := l.table()
	if err != nil {
		return nil, err
	}
	a := l.agent
	key = a.stored(t, key)
	now, found := a.Now(), t.Find(key)
	if remaining, ok := a.Core.Acquire(now, found); ok {
		d.Allowed, d.Remaining, d.Rule = true, remaining, l.rule
		return nil, nil
	}
	*d, pending, err = a.begin(now, &core.Request{Table: t, Key: key, Cost: 1, Verb: core.Acquire, Found: found})
	return pending, err
}

// takeSpare takes one of the permits that the host holds idle, without a lock.
func (l *Limiter) takeSpare(t *core.Table, key string, p *ration.Permit) bool {
	if t.Deleted() {
		return false
	}
	found, now := t.Find(key), l.agent.Now()
	remaining, ok := l.agent.Core.Acquire(now, found)
	if ok {
		p.Allowed, p.Remaining, p.Rule = true, remaining, l.rule
		l.hold(now, t, found, key, p)
	}
	return ok
}

// Acquired completes a permit that has the decision of a BeginAcquire.
func (l *Limiter) Acquired(key string, p *ration.Permit) {
	if p.Allowed && !p.Shadowed && p.Remaining != core.Unlimited {
		t := l.known.Load()
		l.hold(l.agent.Now(), t, t.Find(key), key, p)
	}
}

func (l *Limiter) hold(now time.Duration, t *core.Table, found core.Found, key string, p *ration.Permit) {
	held := claim.OfPermit(p)
	held.Owner, held.Key, held.Place = l, key, found
	if t.Rule().Match(key).Limit.TargetLatency > 0 {
		held.Since = now
	}
}

// Release is called by a permit, once.
func (l *Limiter) Release(key string, since time.Duration) {
	l.agent.Core.Release(l.agent.Now(), l.known.Load(), key, since)
}
