// Package scale measures one leader at size. The leader has one core; this
// process, with all the agents, and etcd share another.
package scale

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/ration-limiter/ration/bench/internal/report"
	"github.com/ration-limiter/ration/bench/internal/rig"
)

const (
	page = "scaling.md"
	// memoryBudget is what the leader may use, and memoryLimit what Go is told of that.
	memoryBudget = 1 << 30
	memoryLimit  = "GOMEMLIMIT=900MiB"
	million      = 1_000_000
	patience     = time.Minute
)

// Settings are the flags of every form, tagged for kong.
type Settings struct {
	rig.Flags
	report.Output
	LeaderCore int `default:"0" help:"The core for the leader."`
	LoadCore   int `default:"1" help:"The core for the agents and etcd."`
}

// site is an etcd and the leader on it.
type site struct {
	*rig.Rig
	etcd, leader *rig.Server
	rules        string
	loadCore     string
	options      rig.Options
}

// open starts a leader on one core, or on both, and has work use it.
func (s *Settings) open(ctx context.Context, rulesYAML string, cores int, work func(*site) error) (err error) {
	if err := confine(fmt.Sprint(s.LoadCore), 1); err != nil {
		return err
	}
	debug.SetGCPercent(400) // The one core is better spent on load.
	defer debug.FreeOSMemory()
	at := &site{rules: rulesYAML, loadCore: fmt.Sprint(s.LoadCore)}
	if at.Rig, err = rig.New(s.Flags); err != nil {
		return err
	}
	defer at.Close()
	if at.etcd, err = at.Etcd(ctx, fmt.Sprint(s.LoadCore)); err != nil {
		return err
	}
	at.options = rig.Options{
		Cores: fmt.Sprint(s.LeaderCore), Args: []string{"--etcd", at.etcd.Address, "--etcd-compaction=1m"}, Env: []string{fmt.Sprint("GOMAXPROCS=", cores), memoryLimit},
	}
	if cores > 1 {
		at.options.Cores += fmt.Sprint(",", s.LoadCore)
	}
	if at.leader, err = at.replica(ctx); err != nil {
		return err
	}
	if err := awaitMetric(ctx, at.leader, "ration_leader_leading", 1); err != nil {
		return err
	}
	return work(at)
}

// confine moves this process to a list of count cores.
func confine(cores string, count int) error {
	runtime.GOMAXPROCS(count)
	return rig.Self().Confine(cores)
}

func (s *site) replica(ctx context.Context) (*rig.Server, error) {
	return s.Leader(ctx, s.rules, s.options)
}

func awaitMetric(ctx context.Context, server *rig.Server, name string, want float64) error {
	return rig.Await(ctx, patience, func() error {
		metrics, err := server.Metrics(ctx)
		if got := metrics.Sum(name); err == nil && got != want {
			return fmt.Errorf("%s is %v, not %v", name, got, want)
		}
		return err
	})
}

// cost is what some work took.
type cost struct {
	elapsed time.Duration
	// leaderCPU and loadCPU are in cores.
	leaderCPU, loadCPU float64
	before, after      rig.Metrics
}

// measure runs work, which takes about d. The metrics are read outside it,
// because reading them visits every key.
func (s *site) measure(ctx context.Context, name string, d time.Duration, work func() error) (c cost, err error) {
	if c.before, err = s.leader.Metrics(ctx); err != nil {
		return c, err
	}
	if err := s.Profiled(ctx, name, d, func() error {
		began, leader, load := time.Now(), s.leader.CPU(), rig.Self().CPU()
		err := work()
		c.elapsed = time.Since(began)
		c.leaderCPU, c.loadCPU = float64(s.leader.CPU()-leader)/float64(c.elapsed), float64(rig.Self().CPU()-load)/float64(c.elapsed)
		return err
	}); err != nil {
		return c, err
	}
	c.after, err = s.leader.Metrics(ctx)
	return c, err
}

// watch measures what goes on by itself for d.
func (s *site) watch(ctx context.Context, name string, d time.Duration) (cost, error) {
	return s.measure(ctx, name, d, func() error { return rig.Sleep(ctx, d) })
}

// gauge returns one of the leader's metrics at the end.
func (c cost) gauge(name string) float64 { return c.after.Sum("ration_leader_" + name) }

// rate returns how fast one of its counters rose.
func (c cost) rate(name string) float64 {
	return (c.gauge(name) - c.before.Sum("ration_leader_"+name)) / c.elapsed.Seconds()
}

func seconds(s float64) string { return report.Nanoseconds(s * 1e9) }

func bytes(n int64) string { return report.Bytes(float64(n)) }

func keyName(n int) string { return fmt.Sprintf("user-%07d", n) }
