package verbs

import (
	"context"
	"time"
)

// Refund gives n tokens back, up to the burst.
func (l *Limiter) Refund(ctx context.Context, key string, n int64) error {
	t, err := l.awaitTable(ctx)
	if err != nil || t.Find(key).Refund(n) {
		return err
	}
	now := l.agent.Now()
	return l.agent.Core.Refund(now, t, key, n, now)
}

// Charge spends n tokens whether or not they are there.
func (l *Limiter) Charge(ctx context.Context, key string, n int64) error {
	t, err := l.awaitTable(ctx)
	if err != nil {
		return err
	}
	if _, ok := t.Find(key).Take(n); ok {
		return nil
	}
	return l.agent.Core.Charge(l.agent.Now(), t, key, n)
}

// Pause refuses a key on every host for d.
func (l *Limiter) Pause(ctx context.Context, key string, d time.Duration) error {
	t, err := l.awaitTable(ctx)
	if err != nil {
		return err
	}
	return l.agent.Core.Pause(l.agent.Now(), t, key, d)
}
