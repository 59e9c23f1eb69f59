package scale

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/bench/internal/report"
	"github.com/ration-limiter/ration/bench/internal/rig"
	"github.com/ration-limiter/ration/internal/protocol"
)

// sample calls row at even steps through a run, and gathers the table.
func sample(ctx context.Context, length time.Duration, heading []string, row func() ([]string, error)) (report.Table, error) {
	const steps = 10
	table := report.Table{append([]string{"After"}, heading...)}
	for step, began := 1, time.Now(); step <= steps; step++ {
		after := length * time.Duration(step) / steps
		if err := rig.Sleep(ctx, after-time.Since(began)); err != nil {
			return nil, err
		}
		cells, err := row()
		if err != nil {
			return nil, err
		}
		table.Add(append([]string{after.String()}, cells...)...)
		rig.Progress("    %v", table[step])
	}
	return table, nil
}

func (s *site) etcdSize(ctx context.Context) (string, error) {
	metrics, err := s.etcd.Metrics(ctx)
	return report.Bytes(metrics.Sum("etcd_mvcc_db_total_size_in_bytes")), err
}

// Churn is the form in which keys keep coming and going.
type Churn struct {
	Length time.Duration `default:"30m" help:"How long to run."`
	Agents uint          `default:"8" help:"Connected agents."`
	Keys   float64       `default:"1000" help:"New quiet keys a second."`
}

// A quiet key is live, and in the checkpoints, for 12 s.
const churnRules = "rules: [{name: quiet, limit: 5/min}, {name: shared, limit: 100/s}]"

// Run never uses a quiet key twice, and replaces the busy ones every ten seconds.
func (c *Churn) Run(ctx context.Context, s *Settings) error {
	const busyKeys, busyRate, busyCalls = 5, 500, 5000
	rig.Progress("churn: %v new keys a second for %v", c.Keys, c.Length)
	return s.open(ctx, churnRules, 1, func(at *site) error {
		agents, err := at.Agents(ctx, at.leader, int(max(c.Agents, 1)))
		if err != nil {
			return err
		}
		quiet := at.startFlow(ctx, c.Keys, func(ctx context.Context, n int) (agent.Decision, error) {
			return agents[n/int(max(c.Keys/10, 1))%len(agents)].Limiter("quiet").Allow(ctx, keyName(n))
		})
		at.startFlow(ctx, busyRate, func(ctx context.Context, n int) (agent.Decision, error) {
			return agents[rand.N(len(agents))].Limiter("shared").Allow(ctx, keyName(n/busyCalls*busyKeys+rand.N(busyKeys)))
		})
		heading := []string{"Keys seen", "Leader's keys", "Agents' keys", "Leader's memory", "Agents' memory", "etcd's file"}
		table, err := sample(ctx, c.Length, heading, func() ([]string, error) {
			metrics, err := at.leader.Metrics(ctx)
			if err != nil {
				return nil, err
			}
			var held int64
			for _, a := range agents {
				for _, rule := range a.Stats().Rules {
					held += rule.Keys
				}
			}
			size, err := at.etcdSize(ctx)
			return []string{
				fmt.Sprint(quiet.calls.Load()), fmt.Sprint(metrics.Sum("ration_leader_keys")), fmt.Sprint(held),
				bytes(at.leader.Memory().Resident), bytes(rig.Self().Memory().Resident), size,
			}, err
		})
		if err != nil {
			return err
		}
		return s.Publish(page, "churn", table)
	})
}

// Etcd is the form that keeps changing a million slow keys.
type Etcd struct {
	Length  time.Duration `default:"5m" help:"How long to run. etcd is compacted every minute."`
	Changes uint          `default:"20000" help:"Changed keys a second."`
}

// Run fills the keys, and then samples etcd's size.
func (e *Etcd) Run(ctx context.Context, s *Settings) error {
	const agents, period = 50, 50 * time.Millisecond
	rig.Progress("etcd: a million keys, %d changes a second for %v", e.Changes, e.Length)
	return s.open(ctx, "rules: [{name: slow, limit: 1000/day}]", 1, func(at *site) error {
		c, err := at.startCrowd(ctx, agents, "slow", million, period)
		if err != nil {
			return err
		}
		if err := c.askUpTo(ctx, million); err != nil {
			return err
		}
		c.end.Store(0)
		c.batch.Store(int64(min(float64(e.Changes)*period.Seconds()/agents, protocol.MaxItems)))
		heading := []string{"Live keys", "Checkpoints", "Oldest unsaved usage", "etcd's file", "etcd's memory", "Leader's memory"}
		table, err := sample(ctx, e.Length, heading, func() ([]string, error) {
			metrics, err := at.leader.Metrics(ctx)
			if err != nil {
				return nil, err
			}
			now := cost{after: metrics}
			size, err := at.etcdSize(ctx)
			return []string{
				fmt.Sprintf("%.0f", now.gauge("keys")), report.Bytes(now.gauge("checkpoint_stored_bytes")), seconds(now.gauge("checkpoint_age_seconds")),
				size, bytes(at.etcd.Memory().Resident), bytes(at.leader.Memory().Resident),
			}, err
		})
		if err != nil {
			return err
		}
		return s.Publish(page, "etcd", table)
	})
}

// Idle is the form that measures a daemon with nothing to do.
type Idle struct {
	Length time.Duration `default:"10s" help:"How long to measure."`
}

// Run starts one daemon and leaves it alone.
func (i *Idle) Run(ctx context.Context, s *Settings) error {
	rig.Progress("idle: one daemon for %v", i.Length)
	return s.open(ctx, churnRules, 1, func(at *site) error {
		daemon, err := at.Daemon(ctx, at.leader, rig.Options{})
		if err != nil {
			return err
		}
		if err := rig.Sleep(ctx, time.Second); err != nil {
			return err
		}
		before := daemon.CPU()
		spent, err := at.watch(ctx, "idle", i.Length)
		if err != nil {
			return err
		}
		return s.Publish(page, "idle", report.Table{
			{"Idle", "Reports", "CPU, of one core", "Memory"},
			{"Daemon", report.PerSecond(spent.rate("reports_total")), fmt.Sprintf("%.3f%%", 100*float64(daemon.CPU()-before)/float64(spent.elapsed)), bytes(daemon.Memory().Resident)},
			{"Leader", "", fmt.Sprintf("%.3f%%", 100*spent.leaderCPU), bytes(at.leader.Memory().Resident)},
		})
	})
}
