package scale

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ration-limiter/ration/bench/internal/report"
	"github.com/ration-limiter/ration/bench/internal/rig"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/sim/envelope"
)

const (
	askRules = `rules:
  - {name: quiet, limit: 10/s}
  - {name: slow, limit: 10/day, max_keys: 100000000}
  - {name: exact, limit: 10/s, on_outage: deny}`
	// askKeys is so many that each is idle again before its next turn.
	askKeys  = 4 * million
	askers   = 64
	askWarm  = time.Second
	askBatch = 100
	// fillers are so few that the leader sheds hardly any of their asks.
	fillers = 4
)

// ask has a crowd send batches of a size, and measures it once that has taken hold.
func (s *site) ask(ctx context.Context, c *crowd, name string, batch int, warm, length time.Duration) (spent cost, each []int64, perSecond float64, err error) {
	c.batch.Store(int64(batch))
	if err := rig.Sleep(ctx, warm); err != nil {
		return spent, nil, 0, err
	}
	spent, err = s.measure(ctx, name, length, func() error {
		c.take()
		err := rig.Sleep(ctx, length)
		each, perSecond = c.take()
		return err
	})
	return spent, each, perSecond / spent.elapsed.Seconds(), err
}

// Asks is the form that finds the most asks a second.
type Asks struct {
	Length time.Duration `default:"3s" help:"How long each step is measured."`
}

// Run tries three sizes of batch, on one core and on two.
func (a *Asks) Run(ctx context.Context, s *Settings) error {
	table := report.Table{{"Leader's cores", "Asks in a report", "Asks answered", "Leader's CPU an ask", "Leader's CPU", "Agents' CPU"}}
	for _, cores := range []int{1, 2} {
		if err := s.open(ctx, askRules, cores, func(at *site) error {
			c, err := at.startCrowd(ctx, askers, "quiet", askKeys, 0)
			if err != nil {
				return err
			}
			for _, batch := range []int{1, 10, askBatch} {
				rig.Progress("asks: %d in a report, %d cores", batch, cores)
				spent, _, rate, err := at.ask(ctx, c, fmt.Sprintf("asks-%d-%d", cores, batch), batch, askWarm, a.Length)
				if err != nil {
					return err
				}
				table.Add(fmt.Sprint(cores), fmt.Sprint(batch), report.PerSecond(rate), seconds(spent.leaderCPU/rate),
					report.Percent(spent.leaderCPU), report.Percent(spent.loadCPU))
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return s.Publish(page, "asks", table)
}

// Overload is the form that offers a leader more asks than it can serve.
type Overload struct {
	Agents uint          `default:"200" help:"Synthetic agents."`
	Length time.Duration `default:"15s" help:"How long each step is measured."`
	Loads  []float64     `default:"0.5,0.8,1,2,5,10" help:"What is offered in each step, as multiples of the capacity."`
}

const overloadPeriod = 50 * time.Millisecond

// Run finds what the leader serves to agents that wait for their answers, and then offers multiples of that.
func (o *Overload) Run(ctx context.Context, s *Settings) error {
	agents := int(max(o.Agents, 1))
	reports := float64(agents) / overloadPeriod.Seconds()
	var capacity float64
	if err := s.open(ctx, askRules, 1, func(at *site) error {
		c, err := at.startCrowd(ctx, askers, "quiet", askKeys, 0)
		if err == nil {
			_, _, capacity, err = at.ask(ctx, c, "overload-capacity", askBatch, askWarm, o.Length)
		}
		return err
	}); err != nil {
		return err
	}
	for _, multiple := range o.Loads {
		if multiple*capacity > reports*protocol.MaxItems {
			return fmt.Errorf("so few agents cannot offer %v times what this leader serves", multiple)
		}
	}
	table := report.Table{
		{"Offered", "Answered in time", "Of the peak", "Jain's index", "Shed by the leader", "Leader's CPU", "Agents' CPU", "Terms"},
	}
	var rates []float64
	var peak float64
	if err := s.open(ctx, askRules, 1, func(at *site) error {
		c, err := at.startCrowd(ctx, agents, "quiet", askKeys, overloadPeriod)
		if err != nil {
			return err
		}
		for _, multiple := range o.Loads {
			rig.Progress("overload: %v× %s", multiple, report.PerSecond(capacity))
			batch := max(int(multiple*capacity/reports), 1)
			spent, each, rate, err := at.ask(ctx, c, fmt.Sprint("overload-", multiple), batch, 3*askWarm, o.Length)
			if err != nil {
				return err
			}
			rates, peak = append(rates, rate), max(peak, rate)
			table.Add(fmt.Sprintf("%s (%v×)", report.PerSecond(float64(batch)*reports), multiple), report.PerSecond(rate), "",
				fmt.Sprintf("%.3f", envelope.Jain(each)), report.PerSecond(spent.rate("shed_asks_total")),
				report.Percent(spent.leaderCPU), report.Percent(spent.loadCPU), fmt.Sprint(spent.gauge("elections_total")))
		}
		return nil
	}); err != nil {
		return err
	}
	var bars []report.Bar
	for i, rate := range rates {
		table[i+1][2] = report.Percent(rate / peak)
		bars = append(bars, report.Bar{Label: table[i+1][0] + " offered", Value: rate})
	}
	return errors.Join(s.Publish(page, "overload", table), s.Chart("overload", "Asks answered in time, on one core", report.PerSecond, bars))
}

// Agents is the form that adds idle agents and then kills the leader.
type Agents struct {
	Step uint `default:"5000" help:"Agents added at a time."`
	Most uint `default:"15000" help:"Where to stop at the latest. Each needs a file descriptor and a local port."`
}

// Run connects real agents, step by step.
func (a *Agents) Run(ctx context.Context, s *Settings) error {
	table := report.Table{{"Idle agents", "Leader's memory", "… for each", "Leader's CPU", "Reports", "CPU of each agent"}}
	step := max(a.Step, 1)
	err := s.open(ctx, askRules, 1, func(at *site) error {
		empty := at.leader.Memory().Resident
		for n := step; n <= a.Most && at.leader.Memory().Resident < memoryBudget; n += step {
			rig.Progress("agents: %d", n)
			if _, err := at.Agents(ctx, at.leader, int(step)); err != nil {
				return err
			}
			spent, err := at.watch(ctx, fmt.Sprint("agents-", n), 5*time.Second)
			if err != nil {
				return err
			}
			resident := at.leader.Memory().Resident
			table.Add(fmt.Sprint(spent.gauge("agents")), bytes(resident), bytes((resident-empty)/int64(n)), report.Percent(spent.leaderCPU),
				report.PerSecond(spent.rate("reports_total")), fmt.Sprintf("%.4f%%", 100*spent.loadCPU/float64(n)))
		}
		return nil
	})
	return errors.Join(err, s.Publish(page, "agents", table))
}

// Keys is the form that adds slow keys until the leader's memory is used up.
type Keys struct {
	Most uint `default:"8" help:"Where to stop at the latest, in millions."`
}

// Run spends a token of each new key, a million at a time.
func (k *Keys) Run(ctx context.Context, s *Settings) error {
	table := report.Table{{"Live keys", "Added at", "Leader's memory", "… for each", "Leader's CPU at rest", "Checkpoints"}}
	failover := report.Table{{"Live keys", "Leader's peak memory", "Exact again after", "Keys loaded", "Successor's peak memory"}}
	err := s.open(ctx, askRules, 1, func(at *site) error {
		standby, err := at.replica(ctx)
		if err != nil {
			return err
		}
		empty := at.leader.Memory().Resident
		c, err := at.startCrowd(ctx, fillers, "slow", int(max(k.Most, 1))*million, 0)
		if err != nil {
			return err
		}
		for n := int64(million); n <= int64(k.Most)*million && at.leader.Memory().Resident < memoryBudget; n += million {
			rig.Progress("keys: %d", n)
			began := time.Now()
			if err := c.askUpTo(ctx, n); err != nil {
				return err
			}
			rate := million / time.Since(began).Seconds()
			if err := rig.Sleep(ctx, 5*time.Second); err != nil {
				return err
			}
			spent, err := at.watch(ctx, fmt.Sprint("keys-", n), 2*time.Second)
			if err != nil {
				return err
			}
			resident := at.leader.Memory().Resident
			table.Add(fmt.Sprintf("%.0f", spent.gauge("keys")), report.PerSecond(rate), bytes(resident), bytes((resident-empty)/n),
				report.Percent(spent.leaderCPU), report.Bytes(spent.gauge("checkpoint_stored_bytes")))
		}
		return at.failOverKeys(ctx, standby, &failover)
	})
	return errors.Join(err, s.Publish(page, "keys", table), s.Publish(page, "keys-failover", failover))
}

// failOverKeys kills a leader that has stored all its keys, and waits for a real agent's exact answer.
func (s *site) failOverKeys(ctx context.Context, standby *rig.Server, table *report.Table) error {
	agents, err := s.Agents(ctx, s.leader, 1)
	if err != nil {
		return err
	}
	before, err := s.watch(ctx, "keys-stored", 2*time.Second)
	if err != nil {
		return err
	}
	peak := s.leader.Memory().Peak
	took, err := s.kill(ctx, standby, agents)
	if err != nil {
		return err
	}
	after, err := s.watch(ctx, "keys-loaded", 2*time.Second)
	if err != nil {
		return err
	}
	table.Add(fmt.Sprintf("%.0f", before.gauge("keys")), bytes(peak), seconds(took.Seconds()),
		fmt.Sprintf("%.0f", after.gauge("keys")), bytes(s.leader.Memory().Peak))
	return nil
}

// askUpTo asks at full speed for the keys from the last end up to n, and no others.
func (c *crowd) askUpTo(ctx context.Context, n int64) error {
	c.cursor.Store(c.end.Swap(n))
	c.batch.Store(askBatch)
	defer c.batch.Store(0)
	return rig.Await(ctx, patience, func() error {
		if sent := c.cursor.Load(); sent < n {
			return fmt.Errorf("only %d of %d keys have been asked for", sent, n)
		}
		return nil
	})
}
