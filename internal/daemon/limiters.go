package daemon

import (
	"sync"
	"sync/atomic"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/rules"
)

// limiters keeps one limiter for each rule, because only a limiter that has
// been used before takes the agent's fastest path.
type limiters struct {
	current atomic.Pointer[limiterCache]
}

// limiterCache is for one set of rules, so deleted rules leave with it.
type limiterCache struct {
	set    *rules.Set
	byRule sync.Map
}

func (l *limiters) get(a *agent.Agent, rule string) *agent.Limiter {
	set, cache := a.Rules(), l.current.Load()
	if cache == nil || cache.set != set {
		cache = &limiterCache{set: set}
		l.current.Store(cache)
	}
	if known, ok := cache.byRule.Load(rule); ok {
		return known.(*agent.Limiter)
	}
	limiter := a.Limiter(rule)
	if set.Get(rule) != nil {
		cache.byRule.Store(rule, limiter)
	}
	return limiter
}
