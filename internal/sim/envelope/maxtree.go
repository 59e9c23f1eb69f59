package envelope

import "math"

// maxTree is a segment tree that adds to a prefix and finds a range's maximum.
type maxTree struct {
	leaves int
	// added applies to a node's whole range; best includes it, at index where.
	added, best []float64
	where       []int
}

func newMaxTree(n int, value func(int) float64) *maxTree {
	t := &maxTree{leaves: 1}
	for t.leaves <= n {
		t.leaves *= 2
	}
	t.added, t.best, t.where = make([]float64, 2*t.leaves), make([]float64, 2*t.leaves), make([]int, 2*t.leaves)
	for i := range t.leaves {
		t.best[t.leaves+i], t.where[t.leaves+i] = math.Inf(-1), i
		if i < n {
			t.best[t.leaves+i] = value(i)
		}
	}
	for node := t.leaves - 1; node > 0; node-- {
		t.pull(node)
	}
	return t
}

func (t *maxTree) pull(node int) {
	child := 2 * node
	if t.best[child+1] > t.best[child] {
		child++
	}
	t.best[node], t.where[node] = t.best[child]+t.added[node], t.where[child]
}

// addBelow adds to every value before end.
func (t *maxTree) addBelow(end int, amount float64) {
	for node := t.leaves + end; node > 1; node /= 2 {
		if node%2 == 1 {
			t.added[node-1] += amount
			t.best[node-1] += amount
		}
		t.pull(node / 2)
	}
}

// max returns the greatest value in [from, to) and its index, or -1.
func (t *maxTree) max(from, to int) (float64, int) { return t.search(1, 0, t.leaves, from, to) }

func (t *maxTree) search(node, low, high, from, to int) (float64, int) {
	switch {
	case to <= low || high <= from || to <= from:
		return math.Inf(-1), -1
	case from <= low && high <= to:
		return t.best[node], t.where[node]
	}
	middle := (low + high) / 2
	best, where := t.search(2*node, low, middle, from, to)
	if right, at := t.search(2*node+1, middle, high, from, to); right > best {
		best, where = right, at
	}
	return best + t.added[node], where
}
