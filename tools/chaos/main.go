// Command chaos breaks a real fleet under load, one failure after another. It
// checks every recorded admission against the limit, and times each failover.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/testkit/fleet"
)

type flags struct {
	Short  bool          `help:"Run only the main failures, and hold them to no time or throughput."`
	Only   []string      `placeholder:"NAME" help:"Run only these failures."`
	Rounds int           `default:"1" help:"How many times to run them."`
	Outage time.Duration `default:"30s" help:"How long etcd is down in etcd-long."`
	Logs   bool          `help:"Keep the processes' logs even if all goes well."`
}

const (
	// maxRounds and maxOutage bound the record of calls, which is kept whole.
	maxRounds = 20
	maxOutage = 30 * time.Minute
	// minOutage leaves time to measure after every lease has ended.
	minOutage = 20 * time.Second
)

func main() {
	fleet.Main("chaos", "Breaks real processes under load.", &flags{})
}

// plan is what to run: the failures on one fleet, and then each drill on its own.
type plan struct {
	failures []failure
	drills   []drill
}

func (f *flags) plan() (plan, error) {
	if f.Rounds < 1 || f.Rounds > maxRounds {
		return plan{}, fmt.Errorf("--rounds must be from 1 to %d", maxRounds)
	}
	if f.Outage < minOutage || f.Outage > maxOutage {
		return plan{}, fmt.Errorf("--outage must be from %v to %v", minOutage, maxOutage)
	}
	var names []string
	var round plan
	for _, candidate := range failures() {
		names = append(names, candidate.name)
		if f.chooses(candidate.name, candidate.short) {
			round.failures = append(round.failures, candidate)
		}
	}
	for _, candidate := range drills(f.Outage) {
		names = append(names, candidate.name)
		if f.chooses(candidate.name, false) {
			round.drills = append(round.drills, candidate)
		}
	}
	for _, name := range f.Only {
		if !slices.Contains(names, name) {
			return plan{}, fmt.Errorf("--only: %q is none of %s", name, strings.Join(names, ", "))
		}
	}
	return plan{slices.Repeat(round.failures, f.Rounds), slices.Repeat(round.drills, f.Rounds)}, nil
}

func (f *flags) chooses(name string, short bool) bool {
	if len(f.Only) > 0 {
		return slices.Contains(f.Only, name)
	}
	return short || !f.Short
}

func (f *flags) Run(ctx context.Context, bin string) error {
	plan, err := f.plan()
	if err != nil {
		return err
	}
	stage := stage{bin: bin, out: os.Stdout, timed: !f.Short, keepLogs: f.Logs}
	var misses []error
	if len(plan.failures) > 0 {
		fmt.Printf("Starting 3 members of etcd, 3 replicas and %d daemons...\n", hosts)
		misses = append(misses, underLoad(sufferEach(plan.failures))(ctx, stage))
	}
	for _, next := range plan.drills {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		fmt.Printf("\n%s  %s\n", time.Now().Format(time.TimeOnly), next.title)
		if err := next.play(ctx, stage); err != nil {
			misses = append(misses, fmt.Errorf("%s: %w", next.name, err))
		}
	}
	if err := errors.Join(misses...); err != nil {
		return err
	}
	fmt.Println("\nEvery check passed.")
	return nil
}

// sufferEach takes one fleet through the failures, and prints their table.
func sufferEach(failures []failure) script {
	return func(ctx context.Context, r *run, report *report) error {
		report.header()
		for i, next := range failures {
			outcome, err := r.suffer(ctx, next, fmt.Sprint("day-", i))
			if err != nil {
				return fmt.Errorf("%s: %w", next.name, err)
			}
			report.row(next, outcome)
		}
		return nil
	}
}
