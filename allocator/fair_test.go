package allocator_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/testkit/draw"
	"github.com/ration-limiter/ration/internal/tokens"
)

func TestSmallWantsAreMetAndTheRestFollowTheirWeights(t *testing.T) {
	require.EqualValues(t, 60, allocator.FairLevel(120, []allocator.Want{{Amount: 1000}, {Amount: 50}, {Amount: 10}}))
	require.EqualValues(t, 30, allocator.FairLevel(130, []allocator.Want{{Amount: 1000, Weight: 3}, {Amount: 50}, {Amount: 10}}))
	require.EqualValues(t, 2, allocator.FairLevel(2, []allocator.Want{{Amount: 2, Weight: 3}}))
}

func TestTheFairLevelIsTheHighestThatFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		amounts := draw.UpTo(0, rapid.SampledFrom([]int64{20, 1000, tokens.MaxShareRate}).Draw(t, "scale"))
		capacity := amounts.Draw(t, "capacity")
		wants := rapid.SliceOf(rapid.Custom(func(t *rapid.T) allocator.Want {
			return allocator.Want{Amount: amounts.Draw(t, "amount"), Weight: rapid.Int64Range(0, 5).Draw(t, "weight")}
		})).Draw(t, "wants")
		given := func(level int64) (total int64) {
			for _, want := range wants {
				total = tokens.Add(total, want.At(level))
			}
			return total
		}
		level := allocator.FairLevel(capacity, slices.Clone(wants))
		require.LessOrEqual(t, given(level), capacity)
		if given(math.MaxInt64) <= capacity {
			require.Equal(t, given(math.MaxInt64), given(level))
		} else {
			var rounding int64 // A weight multiplies what the level's rounding leaves out.
			for _, want := range wants {
				rounding += max(want.Weight-1, 0)
			}
			require.Greater(t, tokens.Add(given(level+1), rounding), capacity)
		}
	})
}
