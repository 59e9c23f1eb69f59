package main

import (
	"errors"
	"fmt"

	"github.com/ration-limiter/ration/internal/sim"
)

type smallLimits struct {
	Seeds     int   `default:"3" help:"The number of seeds for each load."`
	Limits    []int `default:"20,100" help:"The limits, in tokens a second."`
	Processes []int `default:"0,3" help:"The processes below each host's daemon; 0 is no daemon."`
	Crowded   bool  `help:"Also call new keys, so that the rule has allowances."`
	All       bool  `help:"Print each load's worst seed, and not only the worst load."`
}

// sample is one load with one seed.
type sample struct {
	row    sim.Row
	seed   int
	result sim.Result
}

// Run prints Markdown, and fails if any load misses its target.
func (s smallLimits) Run() error {
	fmt.Println("| Limit | Processes | Of the ideal | Admitted | Load | Seed |\n|---|---|---|---|---|---|")
	var misses []error
	for _, limit := range s.Limits {
		for _, processes := range s.Processes {
			samples, err := s.sweep(limit, processes)
			if err != nil {
				return err
			}
			worst := worstOf(samples)
			if !s.All {
				samples = []sample{worst}
			}
			for _, one := range samples {
				r := &one.result
				fmt.Printf("| %d/s | %d | %s | %d of %d | %s | %d |\n", limit, processes, percent(r.Accuracy()), r.Admitted, r.Ideal, one.row.Name, one.seed)
			}
			misses = append(misses, worst.row.Judge(&worst.result))
		}
	}
	return errors.Join(misses...)
}

// sweep returns the worst seed of each load.
func (s smallLimits) sweep(limit, processes int) (worst []sample, err error) {
	for _, row := range sim.SmallLimit(limit) {
		scenario, err := row.Scenario(0)
		if err != nil {
			return nil, err
		}
		scenario.Processes, scenario.Crowded = processes, s.Crowded
		results, err := runSeeds(scenario, s.Seeds)
		if err != nil {
			return nil, err
		}
		var samples []sample
		for seed, result := range results {
			samples = append(samples, sample{row, seed, result})
		}
		worst = append(worst, worstOf(samples))
	}
	return worst, nil
}

// worstOf returns a sample that is over the limit, or else the least accurate.
func worstOf(samples []sample) sample {
	worst := samples[0]
	for _, one := range samples {
		if one.result.Worst.Over() {
			return one
		}
		if one.result.Accuracy() < worst.result.Accuracy() {
			worst = one
		}
	}
	return worst
}
