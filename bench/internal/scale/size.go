package scale

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/bench/internal/replay"
	"github.com/ration-limiter/ration/bench/internal/report"
	"github.com/ration-limiter/ration/bench/internal/rig"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/sim"
)

// Size is the form that holds a whole fleet of real agents, and then kills its leader.
type Size struct {
	Agents  int           `default:"5000" help:"Connected agents, at full size."`
	Keys    int           `default:"1000000" help:"Live quiet keys."`
	Shared  int           `default:"10000" help:"Busy keys, each shared by two agents."`
	Calls   float64       `default:"3" help:"Calls a second by each holder of a shared key."`
	Asks    float64       `default:"500" help:"Calls a second on the quiet keys."`
	Divisor []int         `default:"100,10,1" help:"Run at the full size divided by each of these."`
	Length  time.Duration `default:"40s" help:"How long each size is measured."`
}

// Validate is called by kong.
func (z *Size) Validate() error {
	for _, d := range z.Divisor {
		if d < 1 || z.Agents/d < probeHosts || z.Keys/d < 2*witnesses || z.Shared/d < 1 {
			return fmt.Errorf("each size needs at least %d agents, %d keys and a shared key", probeHosts, 2*witnesses)
		}
	}
	return nil
}

const (
	sizeRules = `rules:
  - {name: slow, limit: 10/day, on_outage: deny}
  - {name: shared, limit: 100/s}
  - {name: exact, limit: 10/s, on_outage: deny}
  - {name: even, limit: 1000/s}
  - {name: moving, limit: 1000/s}
  - {name: spread, limit: 100/s}`
	slowBurst  = 10
	holders    = 2
	probeHosts = 8
	// witnesses are quiet keys that are spent once, and looked at again after the failover.
	witnesses  = 1000
	sizeWarmUp = 4 * time.Second
	// rampPerKey spaces the shared keys' starts. Each costs some asks, and the
	// agents' one core cannot send those of all keys at once.
	rampPerKey = time.Millisecond
)

// fleet is one size under way. Its figures are a column of the table.
type fleet struct {
	*site
	size    Size
	agents  []*agent.Agent
	figures report.Table
}

// Run measures each size.
func (z *Size) Run(ctx context.Context, s *Settings) error {
	var table report.Table
	for _, d := range z.Divisor {
		f := fleet{size: Size{z.Agents / d, z.Keys / d, z.Shared / d, z.Calls, z.Asks / float64(d), nil, z.Length}}
		rig.Progress("size: %d agents, %d keys, %d shared", f.size.Agents, f.size.Keys, f.size.Shared)
		if err := s.open(ctx, sizeRules, 1, func(at *site) error { f.site = at; return f.run(ctx) }); err != nil {
			return err
		}
		for i, figure := range f.figures {
			if i == len(table) {
				table.Add(figure[0])
			}
			table[i] = append(table[i], figure[1])
		}
	}
	return s.Publish(page, "size", table)
}

func (f *fleet) note(name, value string) {
	rig.Progress("    %s: %s", name, value)
	f.figures.Add(name, value)
}

func (f *fleet) run(ctx context.Context) error {
	standby, err := f.replica(ctx)
	if err != nil {
		return err
	}
	if err := f.fill(ctx); err != nil {
		return err
	}
	if f.agents, err = f.Agents(ctx, f.leader, f.size.Agents); err != nil {
		return err
	}
	f.note("Agents", fmt.Sprint(len(f.agents)))
	// Thousands of hosts would not share one collector, whose pauses they would take for the leader's.
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	runtime.GC()
	quiet := f.startFlow(ctx, f.size.Asks, func(ctx context.Context, _ int) (agent.Decision, error) {
		return f.agents[rand.N(len(f.agents))].Limiter("slow").Allow(ctx, keyName(witnesses+rand.N(f.size.Keys-witnesses)))
	})
	ramp := time.Duration(f.size.Shared) * rampPerKey
	shared := f.startShared(ctx, ramp)
	if err := rig.Sleep(ctx, ramp+sizeWarmUp); err != nil {
		return err
	}
	if err := f.steady(ctx, quiet, shared); err != nil {
		return err
	}
	return f.failOver(ctx, standby, shared)
}

// fill has a few synthetic agents spend one token of each quiet key, and leave.
func (f *fleet) fill(ctx context.Context) error {
	filling, leave := context.WithCancel(ctx)
	defer leave()
	c, err := f.startCrowd(filling, fillers, "slow", f.size.Keys, 0)
	if err != nil {
		return err
	}
	if err := c.askUpTo(ctx, int64(f.size.Keys)); err != nil {
		return err
	}
	return rig.Sleep(ctx, protocol.MinAskTimeout) // The last asks are still on their way.
}

// admits fails unless a leader that knows the key's state admitted the call.
func admits(decision agent.Decision, err error) error {
	if err == nil && (!decision.Allowed || decision.Outage) {
		return errors.New("no leader decides exactly")
	}
	return err
}

// startShared keeps every shared key busy but within its limit, so that each call ought to be admitted.
func (f *fleet) startShared(ctx context.Context, ramp time.Duration) *flow {
	type holding struct {
		limiter *agent.Limiter
		key     string
	}
	holdings := make([]holding, holders*f.size.Shared)
	// A fifth of the agents hold them, and call them in turn. Any more disorder
	// is more than one core of agents can play.
	busy := max(len(f.agents)/5, holders)
	for i := range holdings {
		holdings[i] = holding{f.agents[len(f.agents)-1-i*busy/len(holdings)].Limiter("shared"), keyName(i % f.size.Shared)}
	}
	began := time.Now()
	return f.startFlow(ctx, f.size.Calls*float64(len(holdings)), func(ctx context.Context, n int) (agent.Decision, error) {
		i := n % len(holdings)
		if time.Since(began) < ramp*time.Duration(i)/time.Duration(len(holdings)) {
			return agent.Decision{}, nil // Nothing is counted until the ramp is over.
		}
		return holdings[i].limiter.Allow(ctx, holdings[i].key)
	})
}

// asked counts the calls on shared keys that were not decided locally.
func (f *fleet) asked() (n float64) {
	for _, a := range f.agents {
		for _, rule := range a.Stats().Rules {
			if rule.Rule == "shared" {
				n += float64(rule.Asked)
			}
		}
	}
	return n
}

// steady measures the leader's cost, and the accuracy of three more keys meanwhile.
func (f *fleet) steady(ctx context.Context, quiet, shared *flow) error {
	probes := []struct {
		rule, title string
		load        sim.Load
		result      sim.Result
	}{
		{rule: "even", title: "3× over 8 hosts", load: sim.Load{Hosts: probeHosts, PerSecond: 3000}},
		{rule: "moving", title: "0.8×, moving every 2 s", load: sim.Load{Hosts: probeHosts, PerSecond: 800, Hot: 1, MoveEvery: 2 * time.Second}},
		{rule: "spread", title: "100/s, 3× over all hosts", load: sim.Load{Hosts: len(f.agents), PerSecond: 300}},
	}
	asked := f.asked()
	var quietCalls, sharedCalls counts
	c, err := f.measure(ctx, fmt.Sprint("size-", len(f.agents)), f.size.Length, func() error {
		quiet.take()
		shared.take()
		var group errgroup.Group
		for i := range probes {
			p := &probes[i]
			p.load.Duration = f.size.Length
			group.Go(func() (err error) {
				p.result, err = replay.Run(ctx, f.agents[0].Rules().Get(p.rule), p.load, func(ctx context.Context, call sim.Arrival) (agent.Decision, error) {
					return f.agents[call.Host].Limiter(p.rule).Allow(ctx, call.Key)
				})
				return err
			})
		}
		err := group.Wait()
		quietCalls, sharedCalls = quiet.take(), shared.take()
		return err
	})
	if err != nil {
		return err
	}
	f.note("Live keys", fmt.Sprintf("%.0f", c.gauge("keys")))
	f.note("Shared keys", fmt.Sprint(f.size.Shared))
	f.note("Calls on shared keys", report.PerSecond(sharedCalls.calls/c.elapsed.Seconds()))
	f.note("… admitted exactly", fmt.Sprintf("%.2f%%", 100*sharedCalls.exact/sharedCalls.calls))
	f.note("… decided locally", report.Percent(1-(f.asked()-asked)/sharedCalls.calls))
	f.note("Calls on quiet keys", report.PerSecond(quietCalls.calls/c.elapsed.Seconds()))
	f.note("… admitted exactly", fmt.Sprintf("%.2f%%", 100*quietCalls.exact/quietCalls.calls))
	for _, p := range probes {
		f.note("Of the ideal: "+p.title, report.Percent(p.result.Accuracy()))
		f.note("… over the limit", replay.Excess(p.result))
	}
	f.note("Interval", seconds(c.gauge("interval_seconds")))
	f.note("Reports", report.PerSecond(c.rate("reports_total")))
	f.note("Asks", report.PerSecond(c.rate("asks_total")))
	f.note("Leader's CPU, of one core", report.Percent(c.leaderCPU))
	const collections = "go_gc_duration_seconds"
	f.note("Leader's garbage collections", fmt.Sprint(c.after.Sum(collections)-c.before.Sum(collections)))
	f.note("Leader's peak memory", bytes(f.leader.Memory().Peak))
	f.note("Agents' CPU together, of one core", report.Percent(c.loadCPU))
	return nil
}

// failOver kills the leader under load, and sees what its successor knows.
func (f *fleet) failOver(ctx context.Context, standby *rig.Server, shared *flow) error {
	shared.take()
	took, err := f.kill(ctx, standby, f.agents)
	if err != nil {
		return err
	}
	during := shared.take()
	remembered := 0
	for n := range witnesses {
		// No real agent has met these keys, so only the checkpoints know them.
		decision, err := f.agents[len(f.agents)-1].Limiter("slow").Peek(ctx, keyName(n))
		if err != nil {
			return err
		}
		if decision.Remaining == slowBurst-1 {
			remembered++
		}
	}
	f.note("Leader killed: exact again after", seconds(took.Seconds()))
	f.note("… shared calls admitted meanwhile", report.Percent(during.admitted/during.calls))
	f.note("… quiet keys remembered exactly", fmt.Sprintf("%d of %d", remembered, witnesses))
	f.note("… successor's peak memory", bytes(f.leader.Memory().Peak))
	return nil
}

// kill ends the leader, and returns how long it takes until every agent is
// connected again and a rule that never guesses admits a call.
func (s *site) kill(ctx context.Context, standby *rig.Server, agents []*agent.Agent) (took time.Duration, err error) {
	// Thousands of reconnections are more than one core of agents can play in
	// time. Sharing the leader's core can only slow the leader.
	if err := confine(s.options.Cores+","+s.loadCore, 2); err != nil {
		return 0, err
	}
	began := time.Now()
	s.leader.Stop(syscall.SIGKILL)
	s.leader = standby
	err = s.Profiled(ctx, fmt.Sprint("failover-", len(agents)), 5*time.Second, func() error {
		err := rig.Await(ctx, patience, func() error {
			if err := admits(agents[0].Limiter("exact").Allow(ctx, fmt.Sprint(rand.Uint64()))); err != nil {
				return err
			}
			return rig.Connected(agents)
		})
		took = time.Since(began)
		return err
	})
	return took, err
}

// Herd is the form in which idle agents all return at once.
type Herd struct {
	Agents uint `default:"2000" help:"Connected agents."`
}

// Run kills the leader of the agents.
func (h *Herd) Run(ctx context.Context, s *Settings) error {
	rig.Progress("herd: %d agents", h.Agents)
	return s.open(ctx, sizeRules, 1, func(at *site) error {
		standby, err := at.replica(ctx)
		if err != nil {
			return err
		}
		agents, err := at.Agents(ctx, at.leader, int(max(h.Agents, 1)))
		if err != nil {
			return err
		}
		// A session that breaks in its first second counts as a failure, and backs off.
		if err := rig.Sleep(ctx, 2*time.Second); err != nil {
			return err
		}
		took, err := at.kill(ctx, standby, agents)
		if err != nil {
			return err
		}
		c, err := at.watch(ctx, "herd", time.Second)
		if err != nil {
			return err
		}
		return s.Publish(page, "herd", report.Table{
			{"Agents", "Exact again after", "Connected", "Terms that the successor needed", "Its peak memory"},
			{fmt.Sprint(len(agents)), seconds(took.Seconds()), fmt.Sprint(c.gauge("agents")), fmt.Sprint(c.gauge("elections_total")), bytes(standby.Memory().Peak)},
		})
	})
}
