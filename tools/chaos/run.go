package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/netfault"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

const (
	// calm is how long every answer must have been exact for a failure to count as over.
	calm = 500 * time.Millisecond
	// timedSpan is the time measured before a failure, and the least after it.
	timedSpan = 3 * time.Second
)

// run is a fleet under load, and what has been done to it.
type run struct {
	load
	fleet *fleet.Fleet
	// libraries has the library that is connected to each host's daemon.
	libraries []*agent.Agent
	// timed is set when throughput is to be compared.
	timed bool

	// leader led before the current failure.
	leader *fleet.Replica
	// doomed processes are killed by the repair.
	doomed    []*fleet.Process
	downtimes []downtime
}

// downtime is a period in which a host's daemon was meant to be gone.
type downtime struct {
	host int
	period
}

// suffer takes the fleet through one failure, and makes it whole again.
func (r *run) suffer(ctx context.Context, f failure, dailyKey string) (o outcome, err error) {
	if r.leader, err = r.fleet.Leader(ctx); err != nil {
		return o, err
	}
	daily := purse{doors: r.doors[:hosts], rule: dailyRule, key: dailyKey}
	if err := daily.spend(ctx, dailySpent-lastMoment); err != nil {
		return o, err
	}
	span := calm
	if r.timed {
		span = timedSpan
		if err := r.awaitSteady(ctx); err != nil {
			return o, err
		}
	}
	before := period{from: r.now()}
	if err := fleet.Sleep(ctx, span); err != nil {
		return o, err
	}
	// What is spent just before the strike is in no checkpoint yet. The victim
	// takes no part: what only it and the leader knew may be forgotten.
	last := purse{doors: r.doors[:victim], rule: dailyRule, key: dailyKey}
	if err := errors.Join(last.spend(ctx, lastMoment), fleet.Sleep(ctx, f.rest)); err != nil {
		return o, err
	}
	held, err := r.held(ctx, dailyKey, f.lapses)
	if err != nil {
		return o, err
	}
	before.to = r.now()

	during := period{from: before.to}
	if err := f.strike(ctx, r); err != nil {
		return o, err
	}
	if err := errors.Join(r.awaitCalm(ctx), fleet.Sleep(ctx, during.from+span-r.now())); err != nil {
		return o, err
	}
	during.to = r.now()
	if err := r.repair(ctx); err != nil {
		return o, err
	}
	o = r.measure(before, during)
	o.held = held
	o.left, err = daily.drain(ctx)
	return o, err
}

// awaitSteady waits until the overloaded key has neither a burst to spend nor
// a debt to repay, either of which would skew the comparison.
func (r *run) awaitSteady(ctx context.Context) error {
	const nearlyEmpty = 100
	err := fleet.Await(ctx, "a steady load", func(ctx context.Context) error {
		state, err := r.leader.Explain(ctx, r.over.Rule, "")
		if err == nil && (state.Level < 0 || state.Level > nearlyEmpty) {
			return fmt.Errorf("the overloaded key's level is %d", state.Level)
		}
		return err
	})
	if err != nil {
		return err
	}
	return fleet.Sleep(ctx, calm) // What is left would be 3% of the span that is measured.
}

func (r *run) awaitSuccessor(ctx context.Context) error {
	_, err := r.fleet.Leader(ctx, r.leader)
	return err
}

// awaitCalm waits until each host that is up has answered only exactly for a while.
func (r *run) awaitCalm(ctx context.Context) error {
	if err := fleet.Sleep(ctx, calm); err != nil {
		return err
	}
	return fleet.Await(ctx, "exact decisions on every host", func(context.Context) error {
		now := r.now()
		recent := r.probe.Since(now - calm)
		for host := range hosts {
			answered := func(exact bool) bool {
				return slices.ContainsFunc(recent, func(c offer.Call) bool { return c.Host == host && c.At > now-2*calm && c.Exact() == exact })
			}
			if !r.down(host, period{now, now}) && (answered(false) || !answered(true)) {
				return fmt.Errorf("%s is not exact", r.fleet.Daemons[host].Name)
			}
		}
		return nil
	})
}

func (r *run) repair(ctx context.Context) error {
	fleet.Kill(r.doomed...)
	r.doomed = nil
	if r.leader.Running() {
		r.leader.Thaw()
		slices.Concat(r.leader.Inbound, r.leader.Etcd).Each((*netfault.Proxy).Heal)
	}
	if err := r.restart(ctx); err != nil {
		return err
	}
	if err := r.fleet.AwaitWhole(ctx); err != nil {
		return err
	}
	return errors.Join(offer.AwaitExact(ctx, r.doors, r.probe.Rule), r.awaitCalm(ctx), r.fleet.Crashes())
}

// takeDown begins a host's downtime, and returns the daemon that the caller is to end.
func (r *run) takeDown(host int) *fleet.Process {
	r.downtimes = append(r.downtimes, downtime{host, period{r.now(), forever}})
	return r.fleet.Daemons[host].Process
}

// restart starts whatever is not running. A host's downtime ends when its API answers again.
func (r *run) restart(ctx context.Context) error {
	if err := fleet.Launch(ctx, r.fleet.Processes()...); err != nil {
		return err
	}
	for i := range r.downtimes {
		down := &r.downtimes[i]
		if down.to != forever {
			continue
		}
		err := fleet.Await(ctx, "a restarted daemon to answer", func(ctx context.Context) error {
			_, err := r.doors[down.host].AllowAll(ctx, agent.Check{Rule: r.probe.Rule})
			return err
		})
		if err != nil {
			return err
		}
		down.to = r.now()
	}
	return nil
}

// down reports whether a host's daemon was meant to be gone at any time of a period.
func (r *run) down(host int, p period) bool {
	return slices.ContainsFunc(r.downtimes, func(d downtime) bool { return d.host == host && d.overlaps(p) })
}
