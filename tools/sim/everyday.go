package main

import (
	"errors"
	"fmt"

	"github.com/ration-limiter/ration/internal/sim"
)

type everyday struct {
	rowFilter
	traceFlags
	Seeds int `default:"3" help:"The number of seeds for each row, of which the worst is shown."`
}

// Run prints Markdown, and fails if Ration misses a row with any seed.
func (e everyday) Run() error {
	rows, err := e.everydayRows()
	if err != nil {
		return err
	}
	rows = e.matching(rows)
	if len(rows) == 0 {
		return e.noMatch()
	}
	return printEveryday(rows, e.Seeds)
}

// layouts names what a calling process is below, by the processes below each daemon.
var layouts = []string{0: "the leader", 1: "a daemon"}

// printEveryday prints each row in each layout, and returns the targets that were missed.
func printEveryday(rows []sim.Row, seeds int) error {
	printHeader("Load", "Below", "Of the ideal", "Decided locally", "Target", "Over the envelope", "Messages a call", "Items a call")
	var misses []error
	for _, row := range rows {
		for processes, below := range layouts {
			worst, err := runRow(row, processes, seeds)
			if err != nil {
				return err
			}
			if worst.miss != nil {
				misses = append(misses, fmt.Errorf("below %s: %w", below, worst.miss))
			}
			printCells(
				row.Name, below,
				marked(percent(worst.admitted), worst.admitted < row.Accuracy),
				marked(percent(worst.local), worst.local < row.Local),
				localTarget(row),
				marked(fmt.Sprintf("%.0f", worst.over), worst.over > 0),
				fmt.Sprintf("%.2f", worst.messagesPerCall),
				fmt.Sprintf("%.2f", worst.itemsPerCall),
			)
		}
	}
	return errors.Join(misses...)
}

func marked(figure string, missed bool) string {
	if missed {
		return figure + " **missed**"
	}
	return figure
}

func localTarget(row sim.Row) string {
	if row.Local == 0 {
		return "none"
	}
	return fmt.Sprintf("≥ %.0f%%", 100*row.Local)
}
