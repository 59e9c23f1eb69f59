package agent_test

import (
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
)

func (n *node) try(rule, key string, cost int64) agent.Decision {
	n.t.Helper()
	decision, err := n.Limiter(rule).AllowN(n.t.Context(), key, cost)
	assert.NoError(n.t, err)
	return decision
}

func (n *node) allowed(rule, key string, cost int64) agent.Decision {
	n.t.Helper()
	decision := n.try(rule, key, cost)
	require.True(n.t, decision.Allowed, "%+v", decision)
	return decision
}

func (n *node) refused(rule, key string, cost int64) agent.Decision {
	n.t.Helper()
	decision := n.try(rule, key, cost)
	require.False(n.t, decision.Allowed, "%+v", decision)
	return decision
}

// spend makes calls of one token, a millisecond apart, and counts those admitted.
func (n *node) spend(rule, key string, calls int) int {
	return n.offer(rule, key, 1000, time.Duration(calls)*time.Millisecond)
}

// offer makes evenly spaced calls, and counts those admitted.
func (n *node) offer(rule, key string, perSecond int, span time.Duration) (admitted int) {
	start, gap := time.Now(), time.Second/time.Duration(perSecond)
	for at := gap; at <= span; at += gap {
		if n.try(rule, key, 1).Allowed {
			admitted++
		}
		time.Sleep(time.Until(start.Add(at)))
	}
	return admitted
}

// drain spends all that a slow key has left, and returns how much that was.
func (n *node) drain(rule, key string) (admitted int) {
	for refusals := 0; refusals < 3 && admitted < 100_000; {
		if n.try(rule, key, 1).Allowed {
			admitted, refusals = admitted+1, 0
		} else {
			refusals++
			time.Sleep(news)
		}
	}
	return admitted
}

func (n *node) stats(rule string) agent.RuleStats {
	all := n.Stats().Rules
	return all[slices.IndexFunc(all, func(s agent.RuleStats) bool { return s.Rule == rule })]
}

// together runs work on every host at once, and returns each one's result.
func (f *fleet) together(work func(i int, n *node) int) []int {
	results := make([]int, len(f.hosts))
	var running sync.WaitGroup
	for i, n := range f.hosts {
		running.Go(func() { results[i] = work(i, n) })
	}
	running.Wait()
	return results
}

func sum(counts []int) (total int) {
	for _, count := range counts {
		total += count
	}
	return total
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}
