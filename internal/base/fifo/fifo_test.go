package fifo_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/base/fifo"
)

type waiter struct {
	cost  int64
	place fifo.Place[waiter]
}

func TestAQueueKeepsOrderAndCostWhoeverLeaves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var queue fifo.Queue[waiter]
		var want []*waiter
		var cost int64
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				w := &waiter{cost: rapid.Int64Range(0, 100).Draw(t, "cost")}
				queue.Push(&w.place, w, w.cost)
				want, cost = append(want, w), cost+w.cost
				require.Same(t, w, queue.Last())
			},
			"remove": func(t *rapid.T) {
				if len(want) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(want)-1).Draw(t, "place")
				w := want[i]
				queue.Remove(&w.place)
				want, cost = slices.Delete(want, i, i+1), cost-w.cost
				require.False(t, w.place.Queued())
			},
			"": func(t *rapid.T) {
				require.True(t, slices.Equal(want, slices.Collect(queue.All())))
				require.Equal(t, len(want), queue.Len())
				require.Equal(t, cost, queue.Cost())
			},
		})
	})
}

func TestTakeLeavesTheRestInOrder(t *testing.T) {
	list := []int{1, 2, 3}
	require.Empty(t, fifo.Take(&list, -1))
	require.Equal(t, []int{1, 2}, fifo.Take(&list, 2))
	require.Equal(t, []int{3}, fifo.Take(&list, 2))
	require.Nil(t, list)
}
