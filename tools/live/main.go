// Command live offers rows of the accuracy table to a real leader and real
// daemons, and judges them as the simulator's are judged.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/offer"
	"github.com/ration-limiter/ration/rules"
)

const (
	hosts    = 8
	busyRows = 3
	quietRow = "4/s, 12/s offered"
	// statsLag is more than the interval by which a daemon's counters lag.
	statsLag = time.Second
)

type flags struct {
	Seed    uint64        `default:"1" help:"Seed of the arrivals."`
	Longest time.Duration `default:"2m" help:"Cut longer rows short. The busy rows run in turn, and the quiet row beside them."`
}

func main() {
	fleet.Main("live", "Measures accuracy with real processes.", &flags{})
}

// trial is a row, under a rule of its own.
type trial struct {
	sim.Row
	log offer.Log
}

func (f *flags) trials() (trials []*trial, rulesYAML string) {
	var file strings.Builder
	file.WriteString("rules:\n")
	for i, row := range sim.Rows() {
		if i >= busyRows && row.Name != quietRow {
			continue
		}
		row.Load.Duration = min(row.Load.Duration, f.Longest)
		t := &trial{Row: row, log: offer.Log{Rule: fmt.Sprintf("row-%d", i+1), Epoch: time.Now()}}
		fmt.Fprintf(&file, "  - {name: %s, %s}\n", t.log.Rule, row.Limit)
		trials = append(trials, t)
	}
	return trials, file.String()
}

func (f *flags) Run(ctx context.Context, bin string) (err error) {
	if f.Longest < time.Second {
		return errors.New("--longest must be at least 1s")
	}
	trials, rulesYAML := f.trials()
	set, err := rules.Parse([]byte(rulesYAML))
	if err != nil {
		return err
	}
	running, err := fleet.Start(ctx, fleet.Config{Bin: bin, Rules: rulesYAML, Replicas: 1, Daemons: hosts})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, running.Crashes(), running.Close()) }()
	doors, err := offer.Clients(ctx, running.Daemons, trials[0].log.Rule)
	if err != nil {
		return err
	}

	fmt.Printf("One leader and %d daemons.\n", hosts)
	var lanes errgroup.Group
	for _, lane := range [][]*trial{trials[:busyRows], trials[busyRows:]} {
		lanes.Go(func() error {
			for _, t := range lane {
				fmt.Printf("For %v: %s\n", t.Load.Duration, t.Name)
				t.log.Offer(ctx, doors, t.Load.Arrivals(f.Seed))
			}
			return fleet.Sleep(ctx, statsLag)
		})
	}
	if err := lanes.Wait(); err != nil {
		return err
	}
	return report(ctx, trials, set, running.Daemons)
}

func report(ctx context.Context, trials []*trial, set *rules.Set, daemons []*fleet.Daemon) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nLoad\tCalls\tAdmitted\tIdeal\tOf the ideal\tLocal\tOver the limit\tJain's index")
	var failures []error
	for _, t := range trials {
		result, err := score(set.Get(t.log.Rule), t.log.Epoch, t.log.Since(0))
		failures = append(failures, err)
		// Only a daemon knows which of its decisions waited for the leader.
		for _, daemon := range daemons {
			asked, err := daemon.Metric(ctx, "ration_agent_asked_decisions_total", t.log.Rule)
			if err != nil {
				return err
			}
			result.Local -= int64(asked)
		}
		fairness := "-"
		if t.Fair {
			fairness = fmt.Sprintf("%.4f", result.Fairness())
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%.2f%%\t%.2f%%\t%.0f\t%s\n", t.Name, result.Calls, result.Admitted, result.Ideal,
			100*result.Accuracy(), 100*result.LocalPart(), max(result.Worst.Excess, 0), fairness)
		failures = append(failures, t.Judge(&result))
	}
	return errors.Join(append(failures, table.Flush())...)
}

// score shows the ideal each call at the time when it was really made. It
// counts every call as local.
func score(rule *rules.Rule, epoch time.Time, calls []offer.Call) (sim.Result, error) {
	scorer := sim.NewScorer(rule, hosts, epoch)
	var failure error
	for _, call := range slices.SortedFunc(slices.Values(calls), func(a, b offer.Call) int { return cmp.Compare(a.At, b.At) }) {
		scorer.Offer(call.Arrival)
		scorer.Decide(call.Arrival, call.Returned, call.Allowed, true)
		if call.Err != nil && failure == nil {
			failure = fmt.Errorf("a call failed: %w", call.Err)
		}
	}
	return scorer.Result(), failure
}
