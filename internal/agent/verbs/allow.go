package verbs

import (
	"context"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
)

// Allow spends n tokens if they are all there, and fills in an empty decision.
// With n zero it only looks.
func (l *Limiter) Allow(ctx context.Context, key string, n int64, d *ration.Decision) (err error) {
	t := l.atHand(ctx)
	if t == nil {
		if t, err = l.awaitTable(ctx); err != nil {
			return err
		}
	}
	if marked(key) {
		key = l.agent.stored(t, key)
	}
	found := t.Find(key)
	d.Allowed, d.Rule = true, l.rule
	if found.TakeOwn(n, &d.Remaining) {
		return nil
	}
	pending, err := l.beginSpend(found, key, n, d)
	if pending != nil {
		*d, err = pending.Await(ctx)
	}
	return err
}

// BeginAllow is Allow that does not block. d means nothing if the call is pending.
func (l *Limiter) BeginAllow(key string, n int64, d *ration.Decision) (*Pending, error) {
	t, err := l.table()
	if err != nil {
		return nil, err
	}
	if marked(key) {
		key = l.agent.stored(t, key)
	}
	found := t.Find(key)
	d.Allowed, d.Rule = true, l.rule
	if found.TakeOwn(n, &d.Remaining) {
		return nil, nil
	}
	return l.beginSpend(found, key, n, d)
}

// beginSpend goes on where TakeOwn has failed, trying the cheapest ways first.
func (l *Limiter) beginSpend(found core.Found, key string, n int64, d *ration.Decision) (pending *Pending, err error) {
	d.Allowed = false
	if found.Stocked() {
		d.Remaining, d.Allowed = found.Retake(n)
		if d.Allowed {
			return nil, nil
		}
	}
	a := l.agent
	t := l.known.Load()
	if !l.usable(t) {
		if t, err = l.table(); err != nil {
			*d = ration.Decision{}
			return nil, err
		}
	}
	now := a.Now()
	if d.Remaining, d.Allowed = t.Draw(now, found, key, n); d.Allowed {
		return nil, nil
	}
	if a.Core.Quick(now, found, n, d) {
		return nil, nil
	}
	*d, pending, err = a.begin(now, &core.Request{Table: t, Key: key, Cost: n, Found: found})
	return pending, err
}

// Peek says whether one token, or permit, is free.
func (l *Limiter) Peek(ctx context.Context, key string) (ration.Decision, error) {
	t, err := l.awaitTable(ctx)
	if err != nil {
		return ration.Decision{}, err
	}
	if marked(key) {
		key = l.agent.stored(t, key)
	}
	found := t.Find(key)
	if remaining, ok := found.Take(0); ok {
		return ration.Decision{Allowed: true, Remaining: remaining, Rule: l.rule}, nil
	}
	return l.agent.decide(ctx, &core.Request{Table: t, Key: key, Found: found})
}
