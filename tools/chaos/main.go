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

	"github.com/ration-limiter/ration/internal/testkit/fleet"
)

type flags struct {
	Short  bool     `help:"Run only the main failures, and hold them to no time or throughput."`
	Only   []string `placeholder:"NAME" help:"Run only these failures."`
	Rounds int      `default:"1" help:"How many times to run them."`
	Logs   bool     `help:"Keep the processes' logs even if all goes well."`
}

// maxRounds bounds the record of calls, which is kept whole.
const maxRounds = 20

func main() {
	fleet.Main("chaos", "Breaks real processes under load.", &flags{})
}

func (f *flags) plan() ([]failure, error) {
	if f.Rounds < 1 || f.Rounds > maxRounds {
		return nil, fmt.Errorf("--rounds must be from 1 to %d", maxRounds)
	}
	var names []string
	var chosen []failure
	for _, candidate := range failures() {
		names = append(names, candidate.name)
		if slices.Contains(f.Only, candidate.name) || len(f.Only) == 0 && (candidate.short || !f.Short) {
			chosen = append(chosen, candidate)
		}
	}
	for _, name := range f.Only {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--only: %q is none of %s", name, strings.Join(names, ", "))
		}
	}
	return slices.Repeat(chosen, f.Rounds), nil
}

func (f *flags) Run(ctx context.Context, bin string) (err error) {
	plan, err := f.plan()
	if err != nil {
		return err
	}
	fmt.Printf("Starting 3 members of etcd, 3 replicas and %d daemons...\n", hosts)
	running, err := fleet.Start(ctx, fleet.Config{Bin: bin, Rules: rulesYAML, Members: 3, Replicas: 3, Daemons: hosts, Cuttable: true})
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, running.Crashes()); f.Logs || err != nil && ctx.Err() == nil {
			running.KeepLogs()
			fmt.Println("The logs are in", running.Dir)
		}
		err = errors.Join(err, running.Close())
	}()
	r := &run{fleet: running, timed: !f.Short}
	stop, err := r.startLoad(ctx)
	defer stop()
	if err != nil {
		return err
	}

	report := report{out: os.Stdout, timed: r.timed}
	report.header()
	for i, next := range plan {
		outcome, err := r.suffer(ctx, next, fmt.Sprint("day-", i))
		if err == nil {
			err = report.row(next, outcome)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", next.name, err)
		}
	}
	stop()
	return report.conclude(r)
}
