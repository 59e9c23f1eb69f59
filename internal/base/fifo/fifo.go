// Package fifo keeps things in their order of arrival.
package fifo

import "iter"

// Take removes and returns up to most items from the front of a list.
func Take[T any](list *[]T, most int) []T {
	n := min(len(*list), max(most, 0))
	front := (*list)[:n:n]
	*list = (*list)[n:]
	if len(*list) == 0 {
		*list = nil // Let go of the items that were taken.
	}
	return front
}

// Queue is a line of waiters, each with a cost, which any of them may leave at
// a constant cost. Its zero value is empty. It is not safe for concurrent use.
type Queue[T any] struct {
	first, last *Place[T]
	length      int
	cost        int64
}

// Place is a waiter's place in a Queue. Waiters embed it, which spares an allocation.
type Place[T any] struct {
	waiter     *T
	cost       int64
	prev, next *Place[T]
}

// Queued reports whether the waiter stands in a queue.
func (p *Place[T]) Queued() bool { return p.waiter != nil }

// Len returns the number of waiters.
func (q *Queue[T]) Len() int { return q.length }

// Cost returns the sum of the waiters' costs.
func (q *Queue[T]) Cost() int64 { return q.cost }

// First returns the oldest waiter, or nil.
func (q *Queue[T]) First() *T {
	if q.first == nil {
		return nil
	}
	return q.first.waiter
}

// FirstCost returns the oldest waiter's cost, or zero.
func (q *Queue[T]) FirstCost() int64 {
	if q.first == nil {
		return 0
	}
	return q.first.cost
}

// Last returns the newest waiter, or nil.
func (q *Queue[T]) Last() *T {
	if q.last == nil {
		return nil
	}
	return q.last.waiter
}

// All yields the waiters, oldest first.
func (q *Queue[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for p := q.first; p != nil && yield(p.waiter); {
			p = p.next
		}
	}
}

// Push adds a waiter at the end, in its place.
func (q *Queue[T]) Push(place *Place[T], waiter *T, cost int64) {
	*place = Place[T]{waiter: waiter, cost: cost, prev: q.last}
	if q.last == nil {
		q.first = place
	} else {
		q.last.next = place
	}
	q.last = place
	q.length++
	q.cost += cost
}

// Remove takes out a waiter that stands in this queue.
func (q *Queue[T]) Remove(place *Place[T]) {
	if place.prev == nil {
		q.first = place.next
	} else {
		place.prev.next = place.next
	}
	if place.next == nil {
		q.last = place.prev
	} else {
		place.next.prev = place.prev
	}
	q.length--
	q.cost -= place.cost
	*place = Place[T]{}
}
