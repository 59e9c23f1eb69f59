package main

import (
	"context"
	"iter"
	"strconv"
	"sync"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

const rulesYAML = `rules:
  - {name: over, limit: 1000/s}
  - {name: under, limit: 1000/s}
  - {name: strict, limit: 50/s, strict: true}
  - {name: probe, limit: 10/s}
  - {name: crowd, limit: 120/min}
  - {name: daily, limit: 1000/day}
  - {name: monthly, quota: 1000/month}
  - {name: plan, quota: 100000/month}
  - {name: large, quota: 1000000/month}
  - {name: gentle, limit: 200/s, strict: true}
  - {name: lone, limit: 200/s}
  - {name: pool, concurrency: 10}
`

const (
	hosts = 4
	// victim is the host whose daemon dies, when only one does.
	victim = hosts - 1
	// Door i is the API of host i's daemon, and door hosts+i a library connected to it.
	doors = 2 * hosts

	// probeEvery is how finely a failover is timed.
	probeEvery = 10 * time.Millisecond
	forever    = 24 * time.Hour
)

func allHosts() (all []int) {
	for host := range hosts {
		all = append(all, host)
	}
	return all
}

// survivors lists every host but the victim.
func survivors() []int { return allHosts()[:victim] }

// load is what the fleet is offered.
type load struct {
	epoch time.Time
	doors []offer.Door
	// over gets twice its limit throughout, and under 0.6 of it.
	over, under *offer.Log
	// probe calls a new key each time, which only a leader can answer exactly.
	probe *offer.Log
	// logs has every call that was offered, and stops ends each stream of them.
	logs  []*offer.Log
	stops []func()
}

func (l *load) now() time.Duration { return time.Since(l.epoch) }

// start offers the calls that go on through every failure.
func (l *load) start(ctx context.Context) {
	l.epoch = time.Now()
	l.over, l.under, l.probe = l.newLog("over"), l.newLog("under"), l.newLog("probe")
	l.offer(ctx, l.over, steady(2000, 1))
	l.offer(ctx, l.under, steady(600, 2))
	// This is twice the limit, which may not be exceeded even in an outage.
	l.offer(ctx, l.newLog("strict"), steady(100, 3))
	l.offer(ctx, l.probe, probes)
	// Most of these keys are decided from allowances, and the busiest few are over their limit.
	l.offer(ctx, l.newLog("crowd"), sim.Load{Hosts: doors, Duration: forever, PerSecond: 200, Keys: 2000, Zipf: 1}.Arrivals(4))
}

// newLog returns a record for calls of a rule. It is audited when the run ends.
func (l *load) newLog(rule string) *offer.Log {
	log := &offer.Log{Rule: rule, Epoch: l.epoch}
	l.logs = append(l.logs, log)
	return log
}

// offer makes calls until the load stops, or until the function that it returns
// is called. Both wait for the calls in flight.
func (l *load) offer(ctx context.Context, log *offer.Log, arrivals iter.Seq[sim.Arrival]) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { log.Offer(ctx, l.doors, arrivals) })
	stop = func() {
		cancel()
		running.Wait()
	}
	l.stops = append(l.stops, stop)
	return stop
}

func (l *load) stop() {
	for _, stop := range l.stops {
		stop()
	}
}

// steady spreads calls of one key evenly over the doors.
func steady(perSecond float64, seed uint64) iter.Seq[sim.Arrival] {
	return sim.Load{Hosts: doors, Duration: forever, PerSecond: perSecond}.Arrivals(seed)
}

// connect opens the doors until ctx ends. The first host's API is called over
// HTTP, and the others' over gRPC.
func (r *run) connect(ctx context.Context) (err error) {
	if r.doors, err = offer.Clients(ctx, r.fleet.Daemons, "probe"); err != nil {
		return err
	}
	r.doors[0] = offer.NewHTTP(r.fleet.Daemons[0].URL())
	for _, daemon := range r.fleet.Daemons {
		library, err := agent.Connect(ctx, daemon.Address)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = library.Close() })
		r.doors, r.libraries = append(r.doors, library), append(r.libraries, library)
	}
	return offer.AwaitExact(ctx, r.doors, "probe")
}

// probes yields a call through each host's API every probeEvery.
func probes(yield func(sim.Arrival) bool) {
	for n := 0; yield(sim.Arrival{At: time.Duration(n/hosts) * probeEvery, Host: n % hosts, Key: strconv.Itoa(n), Cost: 1}); n++ {
	}
}
