package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/election"
	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

const (
	// overLimit and loneLimit are those rules' tokens a second, and their bursts.
	overLimit, loneLimit = 1000, 200
	// mostInOutage is the bound of on_outage: local, in limits.
	mostInOutage = 2

	newTenantEvery = 50 * time.Millisecond
	// newcomerPatience is how long a new daemon may take to be ready, and newcomerCalls what it is then asked.
	newcomerPatience = 5 * time.Second
	newcomerCalls    = 100
)

// longOutage takes all of etcd away, while the leader and every agent stay well.
func longOutage(length time.Duration) script {
	return func(ctx context.Context, r *run, report *report) (err error) {
		if r.leader, err = r.fleet.Leader(ctx); err != nil {
			return err
		}
		plan, tenants, lone := r.newLog(largeRule), r.newLog(monthlyRule), r.newLog("lone")
		stopPlan := r.offer(ctx, plan, steady(planRate, 4))
		r.offer(ctx, tenants, newTenants)
		known := purse{r.doors[:hosts], monthlyRule, "known"}
		if err := errors.Join(known.spend(ctx, dailySpent-lastMoment), fleet.Sleep(ctx, timedSpan)); err != nil {
			return err
		}

		outage := period{r.now(), r.now() + length}
		fleet.Kill(r.fleet.Members...)
		if err := fleet.Sleep(ctx, election.TTL+pastLease); err != nil {
			return err
		}
		// From here on, nothing that was granted before the outage is valid.
		late := period{r.now(), outage.to}
		stopLone := r.offer(ctx, lone, sim.Load{Hosts: 1, Duration: forever, PerSecond: 2 * loneLimit}.Arrivals(7))
		admitted, err := known.try(ctx, lastMoment)
		if err != nil {
			return err
		}
		report.expect(admitted == lastMoment, "A tenant with %d left was admitted %d of %d calls", dailyLeft+lastMoment, admitted, lastMoment)
		if err := errors.Join(r.addNewcomer(ctx, report), fleet.Sleep(ctx, outage.to-r.now())); err != nil {
			return err
		}
		stopLone()
		if err := r.repair(ctx); err != nil {
			return err
		}
		stopPlan()

		expectAdmitted(report, "a bucket under its limit", r.under, outage, late)
		expectAdmitted(report, "a busy quota key", plan, outage, late)
		expectAdmitted(report, "new keys of a quota", tenants, outage, late)
		expectLimit(report, "spread over the hosts", r.over, overLimit, late)
		expectLimit(report, "all on one host", lone, loneLimit, late)
		return r.expectNothingLost(ctx, report, plan, known)
	}
}

// newTenants yields a call of a new key through each door in turn.
func newTenants(yield func(sim.Arrival) bool) {
	for n := 0; yield(sim.Arrival{At: time.Duration(n) * newTenantEvery, Host: n % doors, Key: strconv.Itoa(n), Cost: 1}); n++ {
	}
}

// addNewcomer starts a daemon that no roster has, and calls it.
func (r *run) addNewcomer(ctx context.Context, report *report) error {
	daemon, err := r.fleet.AddDaemon()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, newcomerPatience)
	defer cancel()
	if err := fleet.Launch(ctx, daemon.Process); err != nil {
		report.expect(false, "A new daemon was not ready within %v: %v", newcomerPatience, err)
		return nil
	}
	tenant := purse{[]offer.Door{offer.NewHTTP(daemon.URL())}, monthlyRule, "newcomer"}
	admitted, err := tenant.try(ctx, newcomerCalls)
	if err == nil {
		report.expect(admitted == newcomerCalls, "A new daemon admitted %d of %d calls", admitted, newcomerCalls)
	}
	return err
}

// try makes a number of calls through the doors in turn, whatever their answers.
func (a purse) try(ctx context.Context, calls int) (admitted int, err error) {
	for turn := range calls {
		decision, err := a.doors[turn%len(a.doors)].AllowAll(ctx, agent.Check{Rule: a.rule, Key: a.key, Cost: 1})
		if err != nil {
			return admitted, err
		}
		if decision.Allowed {
			admitted++
		}
	}
	return admitted, nil
}

func expectAdmitted(report *report, what string, log *offer.Log, outage, late period) {
	n := count(log, allHosts(), outage)
	report.expect(n.admitted/n.calls >= leastKept, "Of %.0f calls of %s, %d were refused (at most %s)", n.calls, what, n.refused(), percent(1-leastKept))
	n = count(log, allHosts(), late)
	exact := int(n.calls) - n.outages
	report.expect(exact == 0, "Once the leases had ended, %d of them were not flagged (none)", exact)
}

func expectLimit(report *report, where string, log *offer.Log, perSecond float64, p period) {
	admitted, refill := count(log, allHosts(), p).admitted, perSecond*(p.to-p.from).Seconds()
	burst := perSecond
	report.expect(leastKept*refill <= admitted && admitted <= mostInOutage*(burst+refill),
		"An overload %s was admitted at %s of the rate (from %s to twice the limit)", where, percent(admitted/refill), percent(leastKept))
}

func (r *run) expectNothingLost(ctx context.Context, report *report, plan *offer.Log, known purse) error {
	if err := fleet.Sleep(ctx, reportLag); err != nil {
		return err
	}
	shown, err := r.usage(ctx, largeRule, "")
	if err != nil {
		return err
	}
	admitted := admittedEver(plan)
	report.expect(shown == usage{used: admitted},
		"Afterwards the busy quota key shows %d used and %d withheld (the %d admitted, and none)", shown.used, shown.withheld, admitted)
	return expectLeft(ctx, report, "Afterwards", known)
}
