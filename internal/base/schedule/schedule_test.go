package schedule_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/base/schedule"
)

func TestAHeapPopsByTimeAndThenInOrderOfPushing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type item struct {
			at time.Duration
			id int
		}
		var heap schedule.Heap[int]
		var sorted []item
		pushed := 0
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for _, n := range rapid.SliceOfN(rapid.Int64Range(-3, 10), 1, 4).Draw(t, "times") {
					at, place := time.Duration(n), len(sorted)
					for place > 0 && sorted[place-1].at > at {
						place--
					}
					pushed++
					heap.Push(at, pushed)
					sorted = slices.Insert(sorted, place, item{at, pushed})
				}
			},
			"pop": func(t *rapid.T) {
				for n := min(rapid.IntRange(1, 6).Draw(t, "count"), len(sorted)); n > 0; n, sorted = n-1, sorted[1:] {
					require.Equal(t, sorted[0].at, heap.Next())
					at, id := heap.Pop()
					require.Equal(t, sorted[0], item{at, id})
				}
				require.Equal(t, len(sorted) == 0, heap.Next() == math.MaxInt64)
			},
		})
	})
}

func TestAWheelGivesEachItemOnceWithinAStepOfItsTime(t *testing.T) {
	const horizon = 10 * time.Minute
	spans := rapid.OneOf(rapid.Int64Range(0, int64(2*time.Second)), rapid.Int64Range(0, int64(2*horizon)))
	rapid.Check(t, func(t *rapid.T) {
		var wheel schedule.Wheel[int]
		now, due, added := time.Hour, map[int]time.Duration{}, 0
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				delay := time.Duration(rapid.OneOf(spans, rapid.Just[int64](math.MaxInt64)).Draw(t, "delay"))
				added++
				wheel.Add(now, delay, added)
				due[added] = now + min(delay, horizon)
			},
			"wait": func(t *rapid.T) { now += time.Duration(spans.Draw(t, "span")) },
			"take": func(t *rapid.T) {
				for items := wheel.Take(now); items != nil; items = wheel.Take(now) {
					for _, id := range items {
						require.Contains(t, due, id)
						require.LessOrEqual(t, due[id], now)
						delete(due, id)
					}
				}
				for _, at := range due {
					require.Greater(t, at+schedule.Step, now)
				}
			},
			"visit": func(t *rapid.T) {
				var steps []time.Duration
				wheel.Each(func(id int) { steps = append(steps, due[id]/schedule.Step) })
				require.Len(t, steps, len(due))
				require.True(t, slices.IsSorted(steps))
			},
		})
	})
}
