package verbs

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
)

// These verbs report what has happened already, so they take no context that could undo it.

// Refund gives n tokens back, up to the burst.
func (l *Limiter) Refund(key string, n int64) error {
	t, err := l.tableToAdjust()
	if err != nil {
		return err
	}
	if marked(key) {
		key = l.agent.stored(t, key)
	}
	if t.Find(key).Refund(n) {
		return nil
	}
	now := l.agent.Now()
	return l.agent.Core.Refund(now, t, key, n, now)
}

// Charge spends n tokens whether or not they are there.
func (l *Limiter) Charge(key string, n int64) error {
	t, err := l.tableToAdjust()
	if err != nil {
		return err
	}
	if marked(key) {
		key = l.agent.stored(t, key)
	}
	if _, ok := t.Find(key).Take(n); ok {
		return nil
	}
	return l.agent.Core.Charge(l.agent.Now(), t, key, n)
}

// Pause refuses a key on every host for d.
func (l *Limiter) Pause(key string, d time.Duration) error {
	t, err := l.tableToAdjust()
	if err != nil {
		return err
	}
	return l.agent.Core.Pause(l.agent.Now(), t, l.agent.stored(t, key), d)
}

// tableToAdjust also serves an agent whose credentials are rejected, since what
// it counts meanwhile is reported once they are accepted.
func (l *Limiter) tableToAdjust() (*core.Table, error) {
	if t := l.known.Load(); t != nil && !t.Deleted() {
		return t, nil
	}
	if t := l.agent.Core.Table(l.rule); t != nil {
		l.known.Store(t)
		return t, nil
	}
	return l.awaitTable(context.Background())
}
