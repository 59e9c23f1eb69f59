// Package schedule orders things by time, for cores that have no clock, and has
// the loop that gives such a core its time.
package schedule

import (
	"math"
	"slices"
	"sort"
	"time"
)

const (
	// Step is the wheel's resolution.
	Step = 250 * time.Millisecond
	// horizon is the longest delay. Owners look at an item when it is due and
	// add it again, so they also notice when it could have gone sooner.
	horizon = 10 * time.Minute
)

// Wheel holds items until they are due, coarsely and at a nearly constant cost
// for each. Its zero value is empty. It is not safe for concurrent use.
type Wheel[T any] struct {
	// slots is in order of time, and has no empty slot.
	slots []slot[T]
}

type slot[T any] struct {
	due   time.Duration
	items []T
}

// Add schedules an item for no earlier than now+delay, or the horizon, and
// returns when it is due.
func (w *Wheel[T]) Add(now, delay time.Duration, item T) time.Duration {
	due := (now + min(delay, horizon)).Truncate(Step) + Step
	i := sort.Search(len(w.slots), func(i int) bool { return w.slots[i].due >= due })
	if i == len(w.slots) || w.slots[i].due != due {
		w.slots = slices.Insert(w.slots, i, slot[T]{due: due})
	}
	w.slots[i].items = append(w.slots[i].items, item)
	return due
}

// Next returns when the first item is due, or the greatest possible time.
func (w *Wheel[T]) Next() time.Duration {
	if len(w.slots) == 0 {
		return math.MaxInt64
	}
	return w.slots[0].due
}

// Take removes and returns some items that are due, or nil when none is.
func (w *Wheel[T]) Take(now time.Duration) []T {
	if w.Next() > now {
		return nil
	}
	items := w.slots[0].items
	w.slots = slices.Delete(w.slots, 0, 1)
	return items
}

// Each visits every item, in the order in which they are due.
func (w *Wheel[T]) Each(visit func(T)) {
	for _, slot := range w.slots {
		for _, item := range slot.items {
			visit(item)
		}
	}
}
