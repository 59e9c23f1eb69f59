package main

import (
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/internal/sim"
)

// runSeeds returns a scenario's result for each seed from zero.
func runSeeds(scenario sim.Scenario, seeds int) ([]sim.Result, error) {
	results := make([]sim.Result, max(seeds, 1))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for seed := range results {
		seeded := scenario
		seeded.Seed = uint64(seed)
		group.Go(func() (err error) {
			results[seed], err = sim.Run(seeded)
			return err
		})
	}
	return results, group.Wait()
}

// summary has each figure from the seed in which it was worst.
type summary struct {
	admitted, local, over         float64
	messages                      int64
	messagesPerCall, itemsPerCall float64
	// miss is how the first seed that missed the row's target did so.
	miss error
}

func summarize(row sim.Row, results []sim.Result) summary {
	worst := summary{admitted: results[0].Accuracy(), local: 1}
	for i := range results {
		r := &results[i]
		calls := float64(max(r.Calls, 1))
		worst.admitted = min(worst.admitted, r.Accuracy())
		worst.local = min(worst.local, r.LocalPart())
		worst.messages = max(worst.messages, r.Messages)
		worst.messagesPerCall = max(worst.messagesPerCall, float64(r.Messages)/calls)
		worst.itemsPerCall = max(worst.itemsPerCall, float64(r.Items)/calls)
		if r.Worst.Over() {
			worst.over = max(worst.over, r.Worst.Excess)
		}
		if worst.miss == nil {
			worst.miss = row.Judge(r)
		}
	}
	return worst
}

// runRow returns the worst of a row's seeds, with so many processes below each host's daemon.
func runRow(row sim.Row, processes, seeds int) (summary, error) {
	scenario, err := row.Scenario(0)
	if err != nil {
		return summary{}, err
	}
	scenario.Processes = processes
	results, err := runSeeds(scenario, seeds)
	if err != nil {
		return summary{}, err
	}
	return summarize(row, results), nil
}
