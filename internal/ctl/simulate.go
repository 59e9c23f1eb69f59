package ctl

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/rules"
)

type simulateCommand struct {
	File string `arg:"" predictor:"file" help:"A rules file, or - for standard input."`
	Rule string `arg:"" optional:"" help:"The rule to try, if the file has several."`

	Load      string        `required:"" placeholder:"RATE" help:"Calls over all hosts, such as 3000/s, arriving at random."`
	Hosts     int           `default:"8" help:"Hosts in the fleet."`
	Duration  time.Duration `default:"30s" help:"Simulated time."`
	Hot       float64       `placeholder:"PART" help:"Part of the calls, from 0 to 1, that go to one host."`
	MoveEvery time.Duration `placeholder:"DURATION" help:"How often the next host becomes that one. Without --hot, it gets all calls."`
	AtOnce    int           `placeholder:"N" help:"More calls at the very start, on the hot host or else on each."`
	Key       string        `help:"The key that is called; with --keys, their prefix."`
	Keys      int           `default:"1" help:"Number of keys, a few of them much busier than the rest."`
	Cost      int64         `default:"1" help:"Cost of a call."`
	MaxCost   int64         `placeholder:"N" help:"Draw each cost from --cost up to this."`
	RoundTrip time.Duration `default:"500us" help:"Round trip between a host and the leader."`
	Seed      uint64        `default:"1" help:"The same seed gives the same run."`
}

// simulation is what became of a load. All but Calls and Messages count tokens.
type simulation struct {
	Rule     string `json:"rule"`
	Limit    string `json:"limit"`
	Calls    int64  `json:"calls"`
	Offered  int64  `json:"offered"`
	Admitted int64  `json:"admitted"`
	Refused  int64  `json:"refused"`
	// Ideal is what one central limiter admits, and Accuracy is Admitted over that.
	Ideal    int64   `json:"ideal"`
	Accuracy float64 `json:"accuracy"`
	Local    float64 `json:"decided_locally"`
	// Overshoot is the most by which any span of time exceeded the limit.
	Overshoot float64         `json:"overshoot"`
	Messages  int64           `json:"messages"`
	Hosts     []simulatedHost `json:"hosts"`
}

type simulatedHost struct {
	Offered  int64 `json:"offered"`
	Admitted int64 `json:"admitted"`
}

func (c *simulateCommand) Run(s *session) error {
	scenario, err := c.scenario()
	if err != nil {
		return err
	}
	result, err := sim.Run(scenario)
	if err != nil {
		return exitError{exitInvalid, err}
	}
	outcome := simulation{
		Rule: scenario.Rule, Limit: scenario.Rules.Get(scenario.Rule).Match(c.Key).Limit.String(),
		Calls: result.Calls, Offered: result.Offered, Admitted: result.Admitted, Refused: result.Offered - result.Admitted,
		Ideal: result.Ideal, Accuracy: result.Accuracy(), Local: result.LocalPart(), Messages: result.Messages,
	}
	if result.Worst.Over() {
		outcome.Overshoot = result.Worst.Excess
	}
	for _, host := range result.Hosts {
		outcome.Hosts = append(outcome.Hosts, simulatedHost{host.Offered, host.Admitted})
	}
	return s.show(outcome, outcome.write)
}

func (c *simulateCommand) scenario() (sim.Scenario, error) {
	_, set, err := readRules(c.File)
	if err != nil {
		return sim.Scenario{}, err
	}
	if c.Rule == "" && set.Len() == 1 {
		c.Rule = slices.Collect(set.All())[0].Name
	}
	load, err := rules.ParseLimit(c.Load)
	switch {
	case set.Get(c.Rule) == nil:
		return sim.Scenario{}, exitWith(exitInvalid, "name one of the file's rules after it: %s", someNames(set))
	case err != nil:
		return sim.Scenario{}, exitWith(exitInvalid, "--load: %w", err)
	case load.Kind == rules.Unlimited:
		return sim.Scenario{}, exitWith(exitInvalid, "--load must be a rate, such as 3000/s")
	case c.Keys < 1 || c.Cost < 1 || c.MaxCost != 0 && c.MaxCost < c.Cost:
		return sim.Scenario{}, exitWith(exitInvalid, "--keys and --cost must be at least 1, and --max-cost at least --cost")
	case len(c.Key)+len(strconv.Itoa(c.Keys)) > rules.MaxKeyBytes:
		return sim.Scenario{}, exitWith(exitInvalid, "--key is too long: a key has at most %d bytes", rules.MaxKeyBytes)
	case c.MoveEvery > 0 && c.Hot == 0:
		c.Hot = 1
	}
	return sim.Scenario{Rules: set, Rule: c.Rule, Seed: c.Seed, RoundTrip: c.RoundTrip, Load: sim.Load{
		Hosts: c.Hosts, Duration: c.Duration, PerSecond: load.Rate.PerSecond(), Hot: c.Hot, MoveEvery: c.MoveEvery,
		AtOnce: c.AtOnce, Key: c.Key, Keys: c.Keys, MinCost: c.Cost, MaxCost: max(c.Cost, c.MaxCost),
	}}, nil
}

func someNames(set *rules.Set) string {
	const most = 10
	var names []string
	for rule := range set.All() {
		if len(names) == most {
			return strings.Join(names, ", ") + ", …"
		}
		names = append(names, rule.Name)
	}
	return either(len(names) == 0, "it has none", strings.Join(names, ", "))
}

func (o simulation) write(w io.Writer) {
	row(w, "Rule:", o.Rule)
	row(w, "Limit:", o.Limit)
	row(w, "Offered:", fmt.Sprintf("%d tokens in %d calls", o.Offered, o.Calls))
	row(w, "Admitted:", fmt.Sprintf("%d, which is %.1f%% of the %d that one central limiter admits", o.Admitted, 100*o.Accuracy, o.Ideal))
	row(w, "Refused:", o.Refused)
	row(w, "Over the limit:", either(o.Overshoot > 0, "by at most "+number(o.Overshoot)+" tokens", "never"))
	row(w, "Decided locally:", fmt.Sprintf("%.1f%%", 100*o.Local))
	row(w, "Messages:", o.Messages)
	fmt.Fprintln(w)
	row(w, "HOST", "OFFERED", "ADMITTED")
	for i, host := range o.Hosts[:min(len(o.Hosts), shownAgents)] {
		row(w, i+1, host.Offered, host.Admitted)
	}
	if more := len(o.Hosts) - shownAgents; more > 0 {
		fmt.Fprintf(w, "and %d more; -o json lists them\n", more)
	}
}
