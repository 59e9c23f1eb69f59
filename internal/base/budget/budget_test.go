package budget_test

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/base/budget"
)

func TestAFloodLeavesRoomForOthers(t *testing.T) {
	b := budget.New(1 << 20)
	fill := func(part *budget.Part) {
		for part.HasRoom(100) {
			part.Add(100)
		}
	}
	known, flooded := b.Part(), b.Part()
	known.Add(b.Size() / 4)
	fill(flooded)
	require.Greater(t, flooded.Used(), b.Size()*2/3)
	require.True(t, known.HasRoom(10_000))
	require.True(t, b.Part().HasRoom(10_000))

	fill(known)
	require.LessOrEqual(t, b.Used(), b.Size())
	flooded.Add(-flooded.Used())
	require.Equal(t, known.Used(), b.Used())
}

func TestABudgetFollowsTheMemoryLimit(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(2400 << 20))
	require.EqualValues(t, 1600<<20, budget.Leader.Size())
	require.EqualValues(t, 1200<<20, budget.Daemon.Size())
	require.EqualValues(t, 300<<20, budget.Library.Size())
}
