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
  - {name: daily, limit: 1000/day}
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

// load is what the fleet is offered throughout.
type load struct {
	epoch time.Time
	doors []offer.Door
	// over gets twice its limit and under 0.6 of it. strict gets twice its
	// limit, and may not exceed it even in an outage.
	over, under, strict offer.Log
	// probe calls a new key each time, which only a leader can answer exactly.
	probe offer.Log
}

func (l *load) now() time.Duration { return time.Since(l.epoch) }

func (l *load) logs() []*offer.Log { return []*offer.Log{&l.over, &l.under, &l.strict, &l.probe} }

// startLoad returns a function that ends the load, which may be called twice
// and must be called even after an error.
func (r *run) startLoad(ctx context.Context) (stop func(), err error) {
	connected, disconnect := context.WithCancel(ctx)
	offering, stopOffering := context.WithCancel(ctx)
	var running sync.WaitGroup
	stop = func() {
		stopOffering()
		running.Wait()
		disconnect()
	}
	if err := r.connect(connected); err != nil {
		return stop, err
	}
	r.epoch = time.Now()
	offerTo := func(log *offer.Log, rule string, arrivals iter.Seq[sim.Arrival]) {
		log.Rule, log.Epoch = rule, r.epoch
		running.Go(func() { log.Offer(offering, r.doors, arrivals) })
	}
	steady := func(perSecond float64, seed uint64) iter.Seq[sim.Arrival] {
		return sim.Load{Hosts: doors, Duration: forever, PerSecond: perSecond}.Arrivals(seed)
	}
	offerTo(&r.over, "over", steady(2000, 1))
	offerTo(&r.under, "under", steady(600, 2))
	offerTo(&r.strict, "strict", steady(100, 3))
	offerTo(&r.probe, "probe", probes)
	return stop, nil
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
		r.doors = append(r.doors, library)
	}
	return offer.AwaitExact(ctx, r.doors, "probe")
}

// probes yields a call through each host's API every probeEvery.
func probes(yield func(sim.Arrival) bool) {
	for n := 0; yield(sim.Arrival{At: time.Duration(n/hosts) * probeEvery, Host: n % hosts, Key: strconv.Itoa(n), Cost: 1}); n++ {
	}
}
