// Package schedule orders things by time, for code that has no clock.
package schedule

import "time"

const (
	// Step is the wheel's resolution.
	Step = 250 * time.Millisecond
	// horizon is the longest delay. Owners look at an item when it is due and
	// add it again, so they also notice when it could have gone sooner.
	horizon = 10 * time.Minute
)

// Wheel holds items until they are due, coarsely and at a constant cost for
// each. Its zero value is empty. It is not
// safe for concurrent use.
type Wheel[T any] struct {
	slots map[int64][]T
	next  int64 // the first slot that has not been taken
}

// Add schedules an item for no earlier than now+delay, or the horizon.
func (w *Wheel[T]) Add(now, delay time.Duration, item T) {
	if len(w.slots) == 0 {
		w.next = int64(now / Step)
		if w.slots == nil {
			w.slots = map[int64][]T{}
		}
	}
	slot := max(int64((now+min(delay, horizon))/Step)+1, w.next)
	w.slots[slot] = append(w.slots[slot], item)
}

// Take removes and returns some items that are due, or nil when none is.
func (w *Wheel[T]) Take(now time.Duration) []T {
	for ; len(w.slots) > 0 && w.next <= int64(now/Step); w.next++ {
		if items, ok := w.slots[w.next]; ok {
			delete(w.slots, w.next)
			return items
		}
	}
	return nil
}

// Each visits every item, in the order in which they are due.
func (w *Wheel[T]) Each(visit func(T)) {
	for slot, left := w.next, len(w.slots); left > 0; slot++ {
		if items, ok := w.slots[slot]; ok {
			left--
			for _, item := range items {
				visit(item)
			}
		}
	}
}
