package schedule

import (
	"math"
	"time"
)

// Heap holds items by their exact times; equal times keep their order. Its zero
// value is empty. It is not safe for concurrent use.
type Heap[T any] struct {
	nodes  []node[T]
	pushed uint64
}

type node[T any] struct {
	at    time.Duration
	order uint64
	item  T
}

func (n *node[T]) before(o *node[T]) bool {
	return n.at < o.at || n.at == o.at && n.order < o.order
}

// Next returns the earliest time, or the greatest possible if there is none.
func (h *Heap[T]) Next() time.Duration {
	if len(h.nodes) == 0 {
		return math.MaxInt64
	}
	return h.nodes[0].at
}

// Push adds an item.
func (h *Heap[T]) Push(at time.Duration, item T) {
	h.pushed++
	added := node[T]{at, h.pushed, item}
	h.nodes = append(h.nodes, added)
	i := len(h.nodes) - 1
	for ; i > 0 && added.before(&h.nodes[(i-1)/2]); i = (i - 1) / 2 {
		h.nodes[i] = h.nodes[(i-1)/2]
	}
	h.nodes[i] = added
}

// Pop removes the earliest item, which must exist.
func (h *Heap[T]) Pop() (time.Duration, T) {
	first, size := h.nodes[0], len(h.nodes)-1
	moved, i := h.nodes[size], 0
	for child := 1; child < size; i, child = child, 2*child+1 {
		if child+1 < size && h.nodes[child+1].before(&h.nodes[child]) {
			child++
		}
		if !h.nodes[child].before(&moved) {
			break
		}
		h.nodes[i] = h.nodes[child]
	}
	h.nodes[i] = moved
	h.nodes[size] = node[T]{}
	h.nodes = h.nodes[:size]
	return first.at, first.item
}
