// Package latest holds a value that readers follow, skipping what they miss.
package latest

import "sync"

// Value holds the last value stored. Its zero value holds T's.
type Value[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{}
}

// Load returns the value and a channel that the next Store closes.
func (v *Value[T]) Load() (T, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.changed == nil {
		v.changed = make(chan struct{})
	}
	return v.value, v.changed
}

// Store replaces the value and wakes its readers.
func (v *Value[T]) Store(value T) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.value = value; v.changed != nil {
		close(v.changed)
		v.changed = nil
	}
}
