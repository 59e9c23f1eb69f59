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
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/agent/driver"
	"github.com/ration-limiter/ration/internal/liblog"
	"github.com/ration-limiter/ration/internal/protocol"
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
	// keysAreStored is set for Envoy's door alone.
	keysAreStored bool

	log        *zap.Logger
	logNoRules func(cause error)
}

// New returns the verbs of a running core.
func New(d *driver.Driver, log *zap.Logger) *Agent {
	a := &Agent{Driver: d, log: log, logNoRules: liblog.NoRules(log)}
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

// CanDecide returns nil if calls can be decided. Outage policies do not stand in
// for a server that has rejected the agent, or a wrong token would lift the limits.
func (a *Agent) CanDecide() error {
	if a.Core.Rules() == nil {
		return cmp.Or(a.Standing.Rejection(), ration.ErrNotReady)
	}
	return a.rejection()
}

func (a *Agent) rejection() error {
	if a.Core.Lost() {
		return a.Standing.Rejection()
	}
	return nil
}

// table finds a rule without waiting.
func (a *Agent) table(rule string) (*core.Table, error) {
	if err := a.CanDecide(); err != nil {
		return nil, err
	}
	if t := a.Core.Table(rule); t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("%w %.300q", ration.ErrUnknownRule, rule)
}

// AwaitRules returns nil once there are rules, unless the context has ended. Its
// callers share one brief wait, after which none waits.
func (a *Agent) AwaitRules(ctx context.Context) error {
	if err := ctx.Err(); err != nil || a.Core.Rules() != nil {
		return err
	}
	err := a.awaitRulesBriefly(ctx)
	if errors.Is(err, ration.ErrNotReady) {
		a.notReady.Add(1)
	}
	return err
}

// awaitRulesPatiently has no limit but the context's.
func (a *Agent) awaitRulesPatiently(ctx context.Context) error {
	if a.Core.Rules() != nil {
		return nil
	}
	err := a.awaitRulesBriefly(ctx)
	if errors.Is(err, ration.ErrNotReady) {
		return a.awaitRulesUntil(ctx, nil)
	}
	return err
}

func (a *Agent) awaitRulesBriefly(ctx context.Context) error {
	now := a.Now()
	a.patience.CompareAndSwap(0, int64(now+protocol.MinAskTimeout))
	timer := time.NewTimer(time.Duration(a.patience.Load()) - now)
	defer timer.Stop()
	return a.awaitRulesUntil(ctx, timer.C)
}

func (a *Agent) awaitRulesUntil(ctx context.Context, timeout <-chan time.Time) error {
	accepted := a.Standing.UntilRejected()
	select {
	case <-a.Ready():
		return nil
	case <-a.Stopped():
		return ration.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	case <-accepted.Done():
		return context.Cause(accepted)
	case <-timeout:
	}
	err := a.CanDecide()
	if errors.Is(err, ration.ErrNotReady) {
		a.logNoRules(err)
	}
	return err
}
