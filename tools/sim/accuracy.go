package main

import (
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/internal/sim"
)

type accuracy struct {
	Seeds     int            `default:"20" help:"The number of seeds for each of Ration's rows, of which the worst is shown."`
	Rows      *regexp.Regexp `placeholder:"REGEXP" help:"Run only the rows whose names match."`
	Baselines bool           `default:"true" negatable:"" help:"Run the baselines."`
}

func (a accuracy) baselines() []sim.Baseline {
	if !a.Baselines {
		return nil
	}
	return sim.Baselines()
}

// Run prints Markdown, and fails if Ration misses a row with any seed.
func (a accuracy) Run() error {
	rows := append(sim.Rows(), sim.ShortOverloads()...)
	if a.Rows != nil {
		rows = slices.DeleteFunc(rows, func(row sim.Row) bool { return !a.Rows.MatchString(row.Name) })
	}
	if len(rows) == 0 {
		return fmt.Errorf("no row's name matches %q", a.Rows)
	}
	header := []string{"Load", "Ration", "Decided locally", "Over the envelope", "Messages/s"}
	for _, baseline := range a.baselines() {
		header = append(header, string(baseline))
	}
	fmt.Printf("| %s |\n|%s\n", strings.Join(header, " | "), strings.Repeat("---|", len(header)))
	var misses []error
	for _, row := range rows {
		cells, miss, err := a.measure(row)
		if err != nil {
			return err
		}
		misses = append(misses, miss)
		fmt.Printf("| %s |\n", strings.Join(cells, " | "))
	}
	return errors.Join(misses...)
}

func (a accuracy) measure(row sim.Row) (cells []string, miss, err error) {
	scenario, err := row.Scenario(0)
	if err != nil {
		return nil, nil, err
	}
	results, err := runSeeds(scenario, a.Seeds)
	if err != nil {
		return nil, nil, err
	}
	perSecond := func(r *sim.Result) float64 { return float64(r.Messages) / row.Load.Duration.Seconds() }
	admitted, local, over, messages := results[0].Accuracy(), 1.0, 0.0, 0.0
	for i := range results {
		r := &results[i]
		admitted, local, messages = min(admitted, r.Accuracy()), min(local, r.LocalPart()), max(messages, perSecond(r))
		if r.Worst.Over() {
			over = max(over, r.Worst.Excess)
		}
		if miss == nil {
			miss = row.Judge(r)
		}
	}
	cells = []string{row.Name, percent(admitted), percent(local), fmt.Sprintf("%.0f", over), fmt.Sprintf("%.0f", messages)}
	for _, baseline := range a.baselines() {
		r, err := sim.RunBaseline(scenario, baseline)
		if err != nil {
			return nil, nil, err
		}
		cells = append(cells, fmt.Sprintf("%s, %.0f over, %.0f/s", percent(r.Accuracy()), max(r.Worst.Excess, 0), perSecond(&r)))
	}
	return cells, miss, nil
}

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

func percent(part float64) string { return fmt.Sprintf("%.1f%%", 100*part) }
