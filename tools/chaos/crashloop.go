package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

const (
	crashes    = 15
	crashEvery = time.Second
	// gentleRate is a fifth of a strict rule's limit.
	gentleRate = 40
	// mostWithheld is what one death may cost the plan's key: 0.1% of its quota.
	mostWithheld = 100
)

// crasher kills the victim's daemon again and again.
type crasher struct {
	*run
	report *report
	// plan has the calls of a busy quota key.
	plan *offer.Log
	// deaths has the time of each kill, from before the signal until the process was gone.
	deaths []period
}

func crashLoop(ctx context.Context, r *run, report *report) error {
	c := &crasher{run: r, report: report, plan: r.newLog(planRule)}
	if err := c.loop(ctx); err != nil {
		return err
	}
	return c.handOverAfterADeath(ctx)
}

func (c *crasher) loop(ctx context.Context) error {
	stopPlan := c.offer(ctx, c.plan, steady(planRate, 4))
	if err := fleet.Sleep(ctx, timedSpan); err != nil {
		return err
	}
	during := period{from: c.now()}
	busyLives := 0
	for range crashes {
		life := period{c.now(), c.now() + crashEvery}
		c.kill()
		if err := c.restart(ctx); err != nil {
			return err
		}
		if err := fleet.Sleep(ctx, life.to-c.now()); err != nil {
			return err
		}
		if n := count(c.under, []int{victim}, life); int(n.admitted) > n.outages {
			busyLives++
		}
	}
	during.to = c.now()
	stopPlan()
	if err := fleet.Sleep(ctx, pastLease); err != nil {
		return err
	}
	c.report.expect(busyLives == crashes, "The daemon used the busy rules in %d of its %d lives", busyLives, crashes)
	n := count(c.under, survivors(), during)
	c.report.expect(n.admitted/n.calls >= leastKept,
		"Other hosts were refused %d of %.0f calls on the key under its limit (at most %s)", n.refused(), n.calls, percent(1-leastKept))
	shown, err := c.usage(ctx, planRule, "")
	if err != nil {
		return err
	}
	c.expectNotOvercharged("After the loop", shown)
	admitted := admittedEver(c.plan)
	c.report.expect(shown.used+shown.withheld >= admitted, "The two come to %d (at least the %d admitted)", shown.used+shown.withheld, admitted)
	return nil
}

// handOverAfterADeath stops the leader while its roster still has a dead daemon.
func (c *crasher) handOverAfterADeath(ctx context.Context) (err error) {
	if c.leader, err = c.fleet.Leader(ctx); err != nil {
		return err
	}
	gentle := c.newLog("gentle")
	stopGentle := c.offer(ctx, gentle, steady(gentleRate, 5))
	stopPlan := c.offer(ctx, c.plan, steady(planRate, 6))
	if err := fleet.Sleep(ctx, timedSpan); err != nil {
		return err
	}
	during := period{from: c.now()}
	c.kill()
	if err := c.awaitHangUp(ctx); err != nil {
		return err
	}
	if err := stopLeader(ctx, c.run); err != nil {
		return err
	}
	if err := fleet.Sleep(ctx, pastLease); err != nil {
		return err
	}
	during.to = c.now()
	stopGentle()
	stopPlan()
	for _, log := range []*offer.Log{gentle, c.plan} {
		n := count(log, survivors(), during)
		c.report.expect(n.calls > 0 && n.refused() == 0 && n.outages == 0,
			"A handover right after a death refused %d of other hosts' %.0f calls of %s, and flagged %d (none)", n.refused(), n.calls, log.Rule, n.outages)
	}
	// The library below the dead daemon reports to the next one.
	if err := c.repair(ctx); err != nil {
		return err
	}
	shown, err := c.usage(ctx, planRule, "")
	if err == nil {
		c.expectNotOvercharged("After the handover", shown)
	}
	return err
}

func (c *crasher) kill() {
	from := c.now()
	fleet.Kill(c.takeDown(victim))
	c.deaths = append(c.deaths, period{from, c.now()})
}

// awaitHangUp waits the moment that the end of the dead daemon's stream takes to
// pass the proxy. A leader that leaves before then cannot know of the death.
func (c *crasher) awaitHangUp(ctx context.Context) error {
	connected := func(a admin.Agent) bool { return a.Name == c.fleet.Daemons[victim].Name && a.Connected }
	return fleet.Await(ctx, "the dead daemon's stream to end", func(ctx context.Context) error {
		status, err := c.leader.Status(ctx)
		if slices.ContainsFunc(status.Agents, connected) {
			return errors.New("the leader shows it as connected")
		}
		return err
	})
}

// expectNotOvercharged compares the plan's key, which must be at rest, with what its callers saw.
func (c *crasher) expectNotOvercharged(when string, shown usage) {
	admitted, cutShort := admittedEver(c.plan), 0
	for _, call := range c.plan.Since(0) {
		// The leader may have charged such a call, and its answer have died with the daemon.
		if call.Host%hosts == victim && !call.Exact() && slices.ContainsFunc(c.deaths, period{call.At, call.Returned}.overlaps) {
			cutShort++
		}
	}
	c.report.expect(shown.used <= admitted+cutShort,
		"%s the quota shows %d used (at most the %d admitted, and %d that a kill cut short)", when, shown.used, admitted, cutShort)
	most := len(c.deaths) * mostWithheld
	c.report.expect(shown.withheld <= most, "It shows %d withheld (at most %d)", shown.withheld, most)
}
