package speed

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	guber "github.com/gubernator-io/gubernator/v2"
	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/bench/internal/replay"
	"github.com/ration-limiter/ration/bench/internal/report"
	"github.com/ration-limiter/ration/bench/internal/rig"
	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/rules"
)

const (
	// waveRate is the most calls a second that are offered at once. Gubernator
	// can serve about three times as many on two cores.
	waveRate = 6000
	// lightRate marks the loads that need all the waves' time to gather enough calls.
	lightRate = 20
)

// load is a row of the accuracy table under a rule of its own.
type load struct {
	sim.Row
	rule *rules.Rule
}

// fleet returns the function that decides a load's calls.
type fleet func(load) replay.Decider

// accuracy offers the accuracy table's loads in real time to Ration and to Gubernator.
func (b *Benchmark) accuracy(ctx context.Context) error {
	chosen, length := sim.Rows(), 8*time.Second
	if b.Quick {
		chosen, length = slices.Concat(chosen[:3], chosen[6:8]), 4*time.Second
	}
	specs := make([]string, len(chosen))
	for i, row := range chosen {
		specs[i] = fmt.Sprintf("{name: load%d, %s}", i, row.Limit)
	}
	text := "rules: [" + strings.Join(specs, ", ") + "]"
	set, err := rules.Parse([]byte(text))
	if err != nil {
		return err
	}
	loads, hosts := make([]load, len(chosen)), 0
	for i, row := range chosen {
		loads[i], hosts = load{row, set.Get(fmt.Sprint("load", i))}, max(hosts, row.Load.Hosts)
	}
	systems := []struct {
		name  string
		start func(*rig.Rig) (fleet, error)
	}{
		{"Ration", func(r *rig.Rig) (fleet, error) { return rationFleet(ctx, r, text, hosts) }},
		{"Gubernator, token", func(r *rig.Rig) (fleet, error) { return gubernatorFleet(ctx, r, guber.Algorithm_TOKEN_BUCKET) }},
		{"Gubernator, leaky", func(r *rig.Rig) (fleet, error) { return gubernatorFleet(ctx, r, guber.Algorithm_LEAKY_BUCKET) }},
	}
	table := report.Table{{"Load", "Calls"}}
	for n, system := range systems {
		rig.Progress("accuracy: %s", system.name)
		results, err := b.offer(ctx, system.start, loads, length)
		if err != nil {
			return fmt.Errorf("%s: %w", system.name, err)
		}
		table[0] = append(table[0], system.name, "Over the limit")
		for i, result := range results {
			if n == 0 {
				table.Add(loads[i].Name, fmt.Sprint(result.Calls))
			}
			table[i+1] = append(table[i+1], fmt.Sprintf("%+.1f%%", 100*(result.Accuracy()-1)), replay.Excess(result))
		}
	}
	return b.Publish(page, "accuracy", table)
}

// offer runs the loads in waves of the given length.
func (b *Benchmark) offer(ctx context.Context, start func(*rig.Rig) (fleet, error), loads []load, length time.Duration) ([]sim.Result, error) {
	r, err := rig.New(b.Flags)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	decider, err := start(r)
	if err != nil {
		return nil, err
	}
	starts, rate, last := make([]time.Duration, len(loads)), 0.0, time.Duration(0)
	for i, l := range loads {
		if rate += min(l.Load.PerSecond, waveRate); rate > waveRate && l.Load.PerSecond > lightRate {
			rate, last = min(l.Load.PerSecond, waveRate), last+length
		}
		starts[i] = last
	}
	results := make([]sim.Result, len(loads))
	group, ctx := errgroup.WithContext(ctx)
	for i, l := range loads {
		delay, most := starts[i], length
		if l.Load.PerSecond > 0 && l.Load.PerSecond <= lightRate {
			delay, most = 0, last+length
		}
		l.Load.Duration = min(l.Load.Duration, most)
		group.Go(func() (err error) {
			if err = rig.Sleep(ctx, delay); err == nil {
				results[i], err = replay.Run(ctx, l.rule, l.Load, decider(l))
			}
			return err
		})
	}
	return results, group.Wait()
}

// rationFleet gives each host an agent with a connection of its own.
func rationFleet(ctx context.Context, r *rig.Rig, rulesYAML string, hosts int) (fleet, error) {
	leader, err := r.Leader(ctx, rulesYAML, rig.Options{})
	if err != nil {
		return nil, err
	}
	agents, err := r.Agents(ctx, leader, hosts)
	return func(l load) replay.Decider {
		return func(ctx context.Context, call sim.Arrival) (agent.Decision, error) {
			return agents[call.Host].Limiter(l.rule.Name).AllowN(ctx, call.Key, call.Cost)
		}
	}, err
}

// gubernatorFleet deals the hosts out to the nodes.
func gubernatorFleet(ctx context.Context, r *rig.Rig, algorithm guber.Algorithm) (fleet, error) {
	nodes, err := startGubernator(ctx, r)
	return func(l load) replay.Decider {
		limit := l.rule.Match("").Limit
		// Its token bucket is a window with no burst of its own, so that is given as a window of one burst.
		window := time.Duration(float64(limit.Burst) / limit.Rate.PerSecond() * float64(time.Second))
		return func(ctx context.Context, call sim.Arrival) (agent.Decision, error) {
			allowed, err := askGubernator(ctx, nodes[call.Host%len(nodes)], &guber.RateLimitReq{
				Name: l.rule.Name, UniqueKey: "key" + call.Key, Hits: call.Cost, Limit: limit.Burst, Burst: limit.Burst,
				Duration: window.Milliseconds(), Algorithm: algorithm, Behavior: guber.Behavior_GLOBAL,
			})
			return agent.Decision{Allowed: allowed}, err
		}
	}, err
}
