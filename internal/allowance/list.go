package allowance

import (
	"slices"
	"sync"
)

// List has the few rules, of many, that have subscribers. Its zero value is empty,
// and it is safe for concurrent use.
type List[T comparable] struct {
	mu sync.Mutex
	// rules is replaced, never changed, so that All can return it.
	rules []T
}

// Add lists a rule, unless it is listed. It follows whatever keeps the rule from being pruned.
func (l *List[T]) Add(rule T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.rules, rule) {
		l.rules = append(slices.Clip(l.rules), rule)
	}
}

// All returns the rules in order of arrival. The caller must not change the list.
func (l *List[T]) All() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rules
}

// Prune takes out the rules that are idle.
func (l *List[T]) Prune(idle func(T) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(l.rules, idle) {
		l.rules = slices.DeleteFunc(slices.Clone(l.rules), idle)
	}
}
