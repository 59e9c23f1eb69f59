package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/ration-limiter/ration/internal/sim"
)

type accuracy struct {
	rowFilter
	traceFlags
	Seeds         int  `default:"20" help:"The number of seeds for each of Ration's rows, of which the worst is shown."`
	EverydaySeeds int  `default:"3" help:"The same for the everyday rows, which take longer."`
	Baselines     bool `default:"true" negatable:"" help:"Run the baselines."`
}

type rowFilter struct {
	Rows *regexp.Regexp `placeholder:"REGEXP" help:"Run only the rows whose names match."`
}

func (f rowFilter) matching(rows []sim.Row) []sim.Row {
	return slices.DeleteFunc(rows, func(row sim.Row) bool { return f.Rows != nil && !f.Rows.MatchString(row.Name) })
}

func (f rowFilter) noMatch() error { return fmt.Errorf("no row's name matches %q", f.Rows) }

func (a accuracy) baselines() []sim.Baseline {
	if !a.Baselines {
		return nil
	}
	return sim.Baselines()
}

// Run prints Markdown, and fails if Ration misses a row with any seed.
func (a accuracy) Run() error {
	first, err := a.everydayRows()
	if err != nil {
		return err
	}
	first = a.matching(first)
	second := a.matching(append(sim.Rows(), sim.ShortOverloads()...))
	switch {
	case len(first)+len(second) == 0:
		return a.noMatch()
	case len(first) == 0:
		return a.printTable(second)
	case len(second) == 0:
		return printEveryday(first, a.EverydaySeeds)
	}
	missed := printEveryday(first, a.EverydaySeeds)
	fmt.Println()
	return errors.Join(missed, a.printTable(second))
}

func (a accuracy) printTable(rows []sim.Row) error {
	header := []string{"Load", "Ration", "Decided locally", "Over the envelope", "Messages/s"}
	for _, baseline := range a.baselines() {
		header = append(header, string(baseline))
	}
	printHeader(header...)
	var misses []error
	for _, row := range rows {
		cells, miss, err := a.measure(row)
		if err != nil {
			return err
		}
		misses = append(misses, miss)
		printCells(cells...)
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
	perSecond := func(messages int64) float64 { return float64(messages) / row.Load.Duration.Seconds() }
	worst := summarize(row, results)
	cells = []string{
		row.Name, percent(worst.admitted), percent(worst.local),
		fmt.Sprintf("%.0f", worst.over), fmt.Sprintf("%.0f", perSecond(worst.messages)),
	}
	for _, baseline := range a.baselines() {
		r, err := sim.RunBaseline(scenario, baseline)
		if err != nil {
			return nil, nil, err
		}
		cells = append(cells, fmt.Sprintf("%s, %.0f over, %.0f/s", percent(r.Accuracy()), max(r.Worst.Excess, 0), perSecond(r.Messages)))
	}
	return cells, worst.miss, nil
}
