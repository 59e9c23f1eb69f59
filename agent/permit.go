package agent

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
)

// Permit is a place under a concurrency limit. It comes back by itself if the
// process dies.
type Permit struct {
	Decision
	released atomic.Bool

	limiter  *Limiter
	table    *core.Table
	key      string
	found    core.Found
	acquired time.Duration
	release  func()
}

// Acquire waits for a permit, in order and shedding as WaitN does.
func (l *Limiter) Acquire(ctx context.Context, key string) (*Permit, error) {
	return l.acquire(ctx, &Permit{limiter: l, key: key}, true)
}

// TryAcquire takes a permit if one is free; see the permit's Allowed.
func (l *Limiter) TryAcquire(ctx context.Context, key string) (*Permit, error) {
	return l.acquire(ctx, &Permit{limiter: l, key: key}, false)
}

func (l *Limiter) acquire(ctx context.Context, p *Permit, patient bool) (*Permit, error) {
	a := l.agent
	if t := l.ready(ctx); t != nil && !t.Deleted() {
		p.found = t.Find(p.key)
		now := a.driver.Now()
		if remaining, ok := a.core.Acquire(now, p.found); ok {
			p.Allowed, p.Remaining, p.Rule = true, remaining, l.rule
			return p.hold(t, now), nil
		}
	}
	t, err := l.table(ctx, patient)
	if err == nil && patient {
		p.Decision, err = l.wait(ctx, p.key, 1, core.Acquire)
	} else if err == nil {
		p.Decision, err = l.decide(ctx, p.key, 1, core.Acquire)
	}
	switch {
	case err != nil:
		return nil, err
	case !p.Allowed || p.Shadowed || p.Remaining == core.Unlimited:
		return p, nil
	}
	p.found = t.Find(p.key)
	return p.hold(t, a.driver.Now()), nil
}

func (p *Permit) hold(t *core.Table, now time.Duration) *Permit {
	if p.table = t; t.Rule().Match(p.key).Limit.TargetLatency > 0 {
		p.acquired = now
	}
	return p
}

// NewPermit returns a permit that release gives back, for other implementations
// of a Limiter's verbs. release may be nil.
func NewPermit(decision Decision, release func()) *Permit {
	return &Permit{Decision: decision, release: release}
}

// Release gives the permit back. Releasing twice, or a refused or nil permit, is harmless.
func (p *Permit) Release() {
	switch {
	case p == nil || p.released.Swap(true):
	case p.release != nil:
		p.release()
	case p.table != nil && (p.acquired != 0 || !p.found.Release()):
		a := p.limiter.agent
		a.core.Release(a.driver.Now(), p.table, p.key, p.acquired)
	}
}
