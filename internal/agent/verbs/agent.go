// Package verbs carries out an agent's calls on a running core. Package agent
// is its public face, and the daemon calls it directly.
//
// A verb that may have to ask the leader has two forms. The plain one blocks.
// The one named Begin never does: it decides, or returns a [Pending] call whose
// ask is on its way, so that one goroutine can begin many calls and have their
// asks travel together. Before the first rules a Begin fails with ErrNotReady;
// [Agent.AwaitRules] is the wait that the plain forms make then.
package verbs

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/agent/driver"
)

// Agent is one process's part in the fleet.
type Agent struct {
	*driver.Driver
	// limiters has one for each rule, as of the last time that one was missing.
	limiters atomic.Pointer[map[string]*Limiter]
	// patience is when calls stop waiting for the first rules.
	patience atomic.Int64
	notReady atomic.Int64
	pendings sync.Pool
}

// New returns the verbs of a running core.
func New(d *driver.Driver) *Agent {
	a := &Agent{Driver: d}
	a.limiters.Store(&map[string]*Limiter{})
	return a
}

// Limiter returns the limiter of a rule. It allocates only if the rule is new
// or does not exist, and keeps nothing for names that are not rules.
func (a *Agent) Limiter(rule string) *Limiter {
	if kept := (*a.limiters.Load())[rule]; kept != nil {
		return kept
	}
	if a.Core.Table(rule) != nil {
		a.listLimiters()
	}
	return &Limiter{agent: a, rule: rule}
}

func (a *Agent) listLimiters() {
	set := a.Core.Rules()
	limiters := make(map[string]*Limiter, set.Len())
	for rule := range set.All() {
		limiters[rule.Name] = &Limiter{agent: a, rule: rule.Name}
	}
	a.limiters.Store(&limiters)
}

// NotReady counts the calls that gave up waiting for the first rules.
func (a *Agent) NotReady() int64 { return a.notReady.Load() }

// table finds a rule without waiting.
func (a *Agent) table(rule string) (*core.Table, error) {
	if a.Core.Rules() == nil {
		return nil, ration.ErrNotReady
	}
	if t := a.Core.Table(rule); t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("%w %.300q", ration.ErrUnknownRule, rule)
}

// AwaitRules returns nil once there are rules, unless the context has ended. Its
// callers share one wait of AskTimeout, after which none waits.
func (a *Agent) AwaitRules(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if a.Core.Rules() != nil {
		return nil
	}
	now := a.Now()
	a.patience.CompareAndSwap(0, int64(now+core.AskTimeout))
	timer := time.NewTimer(time.Duration(a.patience.Load()) - now)
	defer timer.Stop()
	return a.awaitRulesUntil(ctx, timer.C)
}

// awaitRulesUntil has no limit but the context's if timeout is nil.
func (a *Agent) awaitRulesUntil(ctx context.Context, timeout <-chan time.Time) error {
	if a.Core.Rules() != nil {
		return nil
	}
	select {
	case <-a.Ready():
		return nil
	case <-a.Stopped():
		return ration.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	case <-timeout:
		a.notReady.Add(1)
		return ration.ErrNotReady
	}
}
