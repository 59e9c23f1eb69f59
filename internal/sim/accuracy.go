package sim

import (
	"fmt"
	"time"

	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/rules"
)

// Row is a load with the accuracy that Ration promises under it.
type Row struct {
	Name string
	// Limit is the rule's YAML, without its name.
	Limit string
	Load  Load
	// Accuracy and Local are the least parts admitted and decided locally.
	Accuracy, Local float64
	Counting        Counting
	// Fair says that all hosts are held back, so must get equal parts.
	Fair bool
	// Messages, if set, is the most in a second.
	Messages float64
}

// Rows returns the accuracy table's loads.
func Rows() []Row {
	const usual, long = "limit: 1000/s", 30 * time.Second
	moving := func(every time.Duration) Load {
		return Load{Hosts: 8, Duration: long, PerSecond: 800, Hot: 1, MoveEvery: every}
	}
	even := func(hosts int, perSecond float64, duration time.Duration) Load {
		return Load{Hosts: hosts, Duration: duration, PerSecond: perSecond}
	}
	return []Row{
		{Name: "Even, 3× the limit", Limit: usual, Load: even(8, 3000, long), Accuracy: 0.99, Local: 0.98, Fair: true, Messages: 250},
		{
			Name: "3×, 90% on one host", Limit: usual, Load: Load{Hosts: 8, Duration: 2 * long, PerSecond: 3000, Hot: 0.9},
			Accuracy: 0.99, Local: 0.98, Messages: 400,
		},
		{Name: "0.8×, moving host every 2 s", Limit: usual, Load: moving(2 * time.Second), Accuracy: 0.99, Local: 0.98},
		{Name: "0.8×, moving every 250 ms", Limit: usual, Load: moving(250 * time.Millisecond), Accuracy: 0.99, Local: 0.95},
		{Name: "0.8×, moving every 2 s, burst 100", Limit: usual + ", burst: 100", Load: moving(2 * time.Second), Accuracy: 0.98, Local: 0.95},
		{Name: "0.95×, even over 100 hosts", Limit: usual, Load: even(100, 950, 2*long), Accuracy: 0.99, Local: 0.98},
		{Name: "A cold key: 500 at once on one host", Limit: usual, Load: Load{Hosts: 8, Duration: time.Second, AtOnce: 500, Hot: 1}, Accuracy: 0.99},
		{Name: "A cold key: 500 at once on every host", Limit: usual, Load: Load{Hosts: 8, Duration: time.Second, AtOnce: 500}, Accuracy: 0.99},
		{
			Name: "0.9 of the burst in 100 ms, every 3 s", Limit: usual, Accuracy: 0.99, Local: 0.9,
			Load: Load{Hosts: 8, Duration: long, PerSecond: 9000, PulseEvery: 3 * time.Second, PulseFor: 100 * time.Millisecond},
		},
		{Name: "4/s, 12/s offered", Limit: "limit: 4/s", Load: even(8, 12, 10*long), Accuracy: 0.99},
		{Name: "4/s, 0.9× over 50 hosts", Limit: "limit: 4/s", Load: even(50, 3.6, 10*long), Accuracy: 0.99},
		{Name: "100/min, 0.95× over 50 hosts", Limit: "limit: 100/min", Load: even(50, 1.58, 20*long), Accuracy: 0.99},
		{Name: "100/s with a burst of 1, 3×", Limit: "limit: 100/s, burst: 1", Load: even(8, 300, long), Accuracy: 0.98},
		{Name: "100/s, 50× over 500 hosts", Limit: "limit: 100/s", Load: even(500, 5000, long), Accuracy: 0.99, Local: 0.80},
		{
			Name: "100,000 keys, Zipf, costs 1 to 50", Limit: usual, Accuracy: 0.99,
			Load: Load{Hosts: 8, Duration: long, PerSecond: 3000, Keys: 100_000, MaxCost: 50},
		},
	}
}

// pulse is a short overload, which comes every 5 s.
type pulse struct {
	name string
	// times is the load as a multiple of the limit.
	times     float64
	length    time.Duration
	hot, lull float64
}

var (
	spike    = pulse{"20× for 100 ms every 5 s, 90% on one host", 20, 100 * time.Millisecond, 0.9, 0}
	hotSurge = pulse{"2× for 1.5 s every 5 s, 90% on one host", 2, 1500 * time.Millisecond, 0.9, 0}
	rush     = pulse{"3× for 0.7 s every 5 s", 3, 700 * time.Millisecond, 0, 0}
	swell    = pulse{"2× for 1.5 s every 5 s, 0.3× between", 2, 1500 * time.Millisecond, 0, 0.15}
)

func (p pulse) row(perSecond, hosts int) Row {
	load := Load{
		Hosts: hosts, Duration: 40 * time.Second, PerSecond: p.times * float64(perSecond),
		Hot: p.hot, PulseEvery: 5 * time.Second, PulseFor: p.length, Lull: p.lull,
	}
	return Row{Name: p.name, Limit: fmt.Sprintf("limit: %d/s", perSecond), Load: load, Accuracy: 0.99}
}

// ShortOverloads returns the loads under which Ration is least accurate: each
// begins on a full bucket and ends too soon to make up for that.
func ShortOverloads() []Row {
	small := rush.row(100, 8)
	small.Name = "100/s, " + small.Name
	return []Row{spike.row(1000, 8), hotSurge.row(1000, 8), small, swell.row(1000, 8)}
}

// SmallLimit returns every short overload of a limit, over 2 to 100 hosts. With
// a small limit, each token that is lost shows.
func SmallLimit(perSecond int) (rows []Row) {
	for _, hosts := range []int{2, 4, 8, 20, 50, 100} {
		for _, p := range []pulse{spike, hotSurge, rush, swell} {
			row := p.row(perSecond, hosts)
			row.Name = fmt.Sprintf("%s, over %d hosts", row.Name, hosts)
			rows = append(rows, row)
		}
	}
	return rows
}

// RuleName is the name of a row's rule.
const RuleName = "api"

// YAML returns the row's rule file.
func (r Row) YAML() string { return fmt.Sprintf("rules: [{name: %s, %s}]", RuleName, r.Limit) }

// Scenario returns the row's scenario for a seed.
func (r Row) Scenario(seed uint64) (Scenario, error) {
	set, err := rules.Parse([]byte(r.YAML()))
	return Scenario{Rules: set, Rule: RuleName, Load: r.Load, Seed: seed, Counting: r.Counting}, err
}

// minFairness is the least Jain's index among hosts that are held back.
const minFairness = 0.99

// Fairness returns Jain's index of what the hosts were admitted.
func (r *Result) Fairness() float64 {
	admitted := make([]int64, len(r.Hosts))
	for i, host := range r.Hosts {
		admitted[i] = host.Admitted
	}
	return envelope.Jain(admitted)
}

// Judge says how a result falls short of the row, or returns nil.
func (r Row) Judge(result *Result) error {
	switch {
	case result.Worst.Over():
		return fmt.Errorf("%s: %v", r.Name, result.Worst)
	case result.Accuracy() < r.Accuracy:
		return fmt.Errorf("%s: admitted %.2f%% of the ideal, less than %.0f%%", r.Name, 100*result.Accuracy(), 100*r.Accuracy)
	case result.LocalPart() < r.Local:
		return fmt.Errorf("%s: decided %.2f%% locally, less than %.0f%%", r.Name, 100*result.LocalPart(), 100*r.Local)
	case r.Messages > 0 && float64(result.Messages) > r.Messages*r.Load.Duration.Seconds():
		return fmt.Errorf("%s: %d messages is more than %.0f a second", r.Name, result.Messages, r.Messages)
	case r.Fair && result.Fairness() < minFairness:
		return fmt.Errorf("%s: Jain's index is %.4f, less than %v", r.Name, result.Fairness(), minFairness)
	}
	return nil
}
