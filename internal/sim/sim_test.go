package sim_test

import (
	"bytes"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/sim"
)

func run(t *testing.T, row sim.Row, processes int) sim.Result {
	t.Helper()
	scenario, err := row.Scenario(1)
	require.NoError(t, err)
	scenario.Processes = processes
	result, err := sim.Run(scenario)
	require.NoError(t, err)
	return result
}

func TestAccuracyTable(t *testing.T) {
	for _, row := range append(sim.Rows(), sim.ShortOverloads()...) {
		t.Run(row.Name, func(t *testing.T) {
			t.Parallel()
			result := run(t, row, 0)
			require.NoError(t, row.Judge(&result))
		})
	}
}

// In these seeds the first hosts come to hold all the cap that is lent.
func TestAccuracyOfTheLastOfManyHosts(t *testing.T) {
	row := sim.Rows()[5]
	require.Equal(t, 100, row.Load.Hosts)
	for _, seed := range []uint64{13, 20} {
		scenario, err := row.Scenario(seed)
		require.NoError(t, err)
		result, err := sim.Run(scenario)
		require.NoError(t, err)
		require.NoError(t, row.Judge(&result))
	}
}

func TestEverydayTraffic(t *testing.T) {
	for _, row := range sim.Everyday() {
		row.Load.Duration /= 3
		for processes := range 2 {
			t.Run(row.Name+", processes "+strconv.Itoa(processes), func(t *testing.T) {
				t.Parallel()
				result := run(t, row, processes)
				require.NoError(t, row.Judge(&result))
			})
		}
	}
}

func TestAllowancesCostABusyKeyNoAccuracy(t *testing.T) {
	for _, row := range append(sim.Rows(), sim.ShortOverloads()...) {
		if row.Load.Hosts > 8 {
			continue
		}
		t.Run(row.Name, func(t *testing.T) {
			t.Parallel()
			scenario, err := row.Scenario(1)
			require.NoError(t, err)
			scenario.Crowded, row.Messages = true, 0 // The crowd has messages of its own.
			result, err := sim.Run(scenario)
			require.NoError(t, err)
			require.NoError(t, row.Judge(&result))
		})
	}
}

func TestAccuracyThroughDaemons(t *testing.T) {
	rows := sim.Rows()
	for _, row := range []sim.Row{rows[0], rows[2]} {
		t.Run(row.Name, func(t *testing.T) {
			t.Parallel()
			result := run(t, row, 3)
			require.NoError(t, row.Judge(&result))
		})
	}
}

func TestAccuracyOfUnevenOverloadsThroughDaemons(t *testing.T) {
	for _, row := range append(sim.ShortOverloads(), sim.Rows()[1]) {
		t.Run(row.Name, func(t *testing.T) {
			t.Parallel()
			result := run(t, row, 3)
			require.False(t, result.Worst.Over(), result.Worst)
			require.GreaterOrEqual(t, result.Accuracy(), row.Accuracy)
		})
	}
}

func TestAccuracyOfSmallLimits(t *testing.T) {
	for _, limit := range []int{20, 100} {
		for _, row := range sim.SmallLimit(limit) {
			if row.Load.Hosts > 4 {
				continue // Few hosts have the largest shares, and so the most to lose.
			}
			t.Run(row.Limit+", "+row.Name, func(t *testing.T) {
				t.Parallel()
				for seed := range uint64(3) {
					scenario, err := row.Scenario(seed)
					require.NoError(t, err)
					result, err := sim.Run(scenario)
					require.NoError(t, err)
					require.NoError(t, row.Judge(&result))
				}
			})
		}
	}
}

func TestAccuracyOfOtherKinds(t *testing.T) {
	for _, limit := range []string{"limit: 200/s, strict: true", "limit: 17/3s, strict: true", "quota: 2000/day"} {
		t.Run(limit, func(t *testing.T) {
			t.Parallel()
			row := sim.Row{Limit: limit, Accuracy: 0.99, Load: sim.Load{Hosts: 8, Duration: 20 * time.Second, PerSecond: 300}}
			result := run(t, row, 0)
			require.NoError(t, row.Judge(&result))
			require.LessOrEqual(t, result.Admitted, result.Ideal)
		})
	}
}

func TestOptimisticModeRepaysItsOvershoot(t *testing.T) {
	row := sim.Row{Limit: "limit: 100/s, mode: optimistic", Load: sim.Load{Hosts: 8, Duration: time.Minute, PerSecond: 300}}
	result := run(t, row, 0)
	require.Equal(t, result.Calls, result.Local)
	require.InDelta(t, 1, result.Accuracy(), 0.02)
}

func TestBaselinesFailAsKnown(t *testing.T) {
	admits := func(row sim.Row, baseline sim.Baseline) float64 {
		scenario, err := row.Scenario(1)
		require.NoError(t, err)
		result, err := sim.RunBaseline(scenario, baseline)
		require.NoError(t, err)
		return result.Accuracy()
	}
	skewed := sim.Row{Limit: "limit: 100/s", Load: sim.Load{Hosts: 8, Duration: 10 * time.Second, PerSecond: 300, Hot: 1}}
	cold := sim.Row{Limit: "limit: 100/s", Load: sim.Load{Hosts: 8, Duration: time.Second, AtOnce: 50}}
	require.InDelta(t, 1.0/8, admits(skewed, sim.EvenSplit), 0.01)
	require.InDelta(t, 1, admits(skewed, sim.Central), 1e-9)
	require.InDelta(t, 4, admits(cold, sim.Mesh), 1e-9)
	require.InDelta(t, 4, admits(cold, sim.Gossip), 1e-9)
}

func TestTrials(t *testing.T) {
	const groups, seeds = 4, 50
	for group := range uint64(groups) {
		t.Run(strconv.FormatUint(group, 10), func(t *testing.T) {
			t.Parallel()
			for seed := group * seeds; seed < (group+1)*seeds; seed++ {
				require.NoError(t, sim.Trial(seed, nil), "make replay SEED=%d", seed)
			}
		})
	}
}

// TestChurnThatNeedsItsMargins has seeds in which a dead holder's share leaves the others no slack.
func TestChurnThatNeedsItsMargins(t *testing.T) {
	for _, seed := range []uint64{44207695, 44230063, 50404143, 50547967} {
		require.NoError(t, sim.Trial(seed, nil), "make replay SEED=%d", seed)
	}
}

func TestASeedRepeatsItsRun(t *testing.T) {
	for seed := range uint64(5) {
		var first, second bytes.Buffer
		require.NoError(t, sim.Trial(seed, &first))
		require.NoError(t, sim.Trial(seed, &second))
		require.Equal(t, first.String(), second.String())
	}
}

func TestRunRefusesWhatItCannotSimulate(t *testing.T) {
	for cause, load := range map[string]sim.Load{
		"hosts":    {Duration: time.Second},
		"duration": {Hosts: 1},
		"calls":    {Hosts: 1, Duration: time.Hour, PerSecond: 1e6},
		"hot":      {Hosts: 1, Duration: time.Second, Hot: 2},
	} {
		scenario, err := sim.Row{Limit: "limit: 1/s", Load: load}.Scenario(1)
		require.NoError(t, err)
		_, err = sim.Run(scenario)
		require.ErrorContains(t, err, cause)
	}
}
