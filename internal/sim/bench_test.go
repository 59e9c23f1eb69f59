package sim_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/sim"
)

func BenchmarkTrial(b *testing.B) {
	b.ReportAllocs()
	for seed := uint64(0); b.Loop(); seed++ {
		require.NoError(b, sim.Trial(seed, nil))
	}
}
