package verbs

import (
	"context"
	"sync/atomic"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/rules"
)

// Limiter applies one rule, which need not exist yet.
//
// Its verbs write their results through pointers, into the frame of the user's
// own function, where package agent's wrappers are inlined. That keeps permits
// and reservations off the heap, and returning a Decision from a real call
// would take half as long as making it.
type Limiter struct {
	agent *Agent
	rule  string
	// known is the table that the rule last had. It may have been deleted since.
	known atomic.Pointer[core.Table]
}

// Name returns the rule's name.
func (l *Limiter) Name() string { return l.rule }

// Limit returns the limit that applies to a key.
func (l *Limiter) Limit(key string) (rules.Limit, error) {
	t, err := l.awaitTable(context.Background())
	if err != nil {
		return rules.Limit{}, err
	}
	return *t.Rule().Match(l.agent.stored(t, key)).Limit, nil
}

// table finds the rule without waiting.
func (l *Limiter) table() (*core.Table, error) {
	if t := l.known.Load(); t != nil && l.usable(t) {
		return t, nil
	}
	t, err := l.agent.table(l.rule)
	if err == nil && t != l.known.Load() {
		l.known.Store(t)
	}
	return t, err
}

// awaitTable is table after the wait for the first rules.
func (l *Limiter) awaitTable(ctx context.Context) (*core.Table, error) {
	if t := l.atHand(ctx); t != nil && l.usable(t) {
		return t, nil
	}
	if err := l.agent.AwaitRules(ctx); err != nil {
		return nil, err
	}
	return l.table()
}

// usable reports whether a known table may be used with no further check.
func (l *Limiter) usable(t *core.Table) bool { return !t.Deleted() && !l.agent.Core.Lost() }

// atHand returns the known table if the call may go ahead, or nil.
func (l *Limiter) atHand(ctx context.Context) *core.Table {
	if ctx.Err() != nil {
		return nil
	}
	return l.known.Load()
}
