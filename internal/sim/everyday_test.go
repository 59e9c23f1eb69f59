package sim_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/sim"
)

func TestZipfMayBeFlatterThanOne(t *testing.T) {
	load := sim.Load{Hosts: 1, Duration: time.Second, AtOnce: 50_000, Keys: 16, Zipf: 0.5}
	calls := map[string]float64{}
	for call := range load.Arrivals(1) {
		calls[call.Key]++
	}
	require.Len(t, calls, 16)
	require.InEpsilon(t, 4, calls["0"]/calls["15"], 0.1)
}

func TestUnevenCostsKeepTheirMean(t *testing.T) {
	load := sim.Load{Hosts: 1, Duration: time.Second, AtOnce: 20_000, MeanCost: 1400, MaxCost: 16_000}
	var total int64
	for call := range load.Arrivals(1) {
		total += call.Cost
	}
	require.InEpsilon(t, 1400, total/int64(load.AtOnce), 0.02)
}

func TestTheLocalShareLeavesOutEarlyCallsAndStrangers(t *testing.T) {
	var calls []sim.Arrival
	for _, second := range []int{0, 1, 2, 3, 9, 10} {
		calls = append(calls, sim.Arrival{At: time.Duration(second) * time.Second, Key: "a", Cost: 1})
	}
	result := run(t, sim.Row{
		Limit:    "limit: 100/s, mode: optimistic",
		Load:     sim.Load{Hosts: 1, Duration: 11 * time.Second, Trace: calls},
		Counting: sim.Counting{From: 2 * time.Second, SeenWithin: 5 * time.Second},
	}, 0)
	require.EqualValues(t, 6, result.Admitted)
	require.EqualValues(t, 3, result.Uncounted)
	require.EqualValues(t, 1, result.LocalPart())
}

func TestALogsWindowsRunAtOnce(t *testing.T) {
	load, err := sim.ReadTrace(strings.NewReader("1.5,a,1\n7,a,2\n23,a,3\n"), 20*time.Second)
	require.NoError(t, err)
	load.Hosts = 1
	require.Equal(t, []sim.Arrival{
		{At: 1500 * time.Millisecond, Key: "a/0", Cost: 1},
		{At: 3 * time.Second, Key: "a/1", Cost: 3},
		{At: 7 * time.Second, Key: "a/0", Cost: 2},
	}, slices.Collect(load.Arrivals(1)))
}

func TestABadLineOfALogIsNamed(t *testing.T) {
	for _, bad := range []string{"1,a", "soon,a,1", "-1,a,1", "NaN,a,1", "1e30,a,1", "1,,1", "1,a,0", "1,a,1.5"} {
		_, err := sim.ReadTrace(strings.NewReader("0,a,1\n\n"+bad), time.Minute)
		require.ErrorContains(t, err, "line 3", bad)
	}
}
