package main

import (
	"iter"
	"math/rand/v2"
	"time"

	"github.com/ration-limiter/ration/internal/sim"
)

// scene is a stretch of steady demand.
type scene struct {
	title string
	lasts time.Duration
	// demand is each host's calls a second.
	demand [hosts]float64
	// kill kills the leader as the scene begins.
	kill bool
}

func scenes() []scene {
	return []scene{
		{"One busy host gets what it needs, not a third of the limit", 4 * time.Second, [hosts]float64{800, 50, 50}, false},
		{"The load moves, and the share follows it", 4 * time.Second, [hosts]float64{50, 800, 50}, false},
		{"Overload: the hosts split the limit fairly", 4 * time.Second, [hosts]float64{1000, 700, 200}, false},
		{"kill -9 of the leader: a standby takes over, and the limit holds", 5 * time.Second, [hosts]float64{1000, 700, 200}, true},
		{"The load moves again, under the new leader", 4 * time.Second, [hosts]float64{100, 100, 1500}, false},
		{"Back under the limit", 3 * time.Second, [hosts]float64{200, 400, 200}, false},
	}
}

// arrivals yields Poisson arrivals, each at a host drawn by its demand.
func (s scene) arrivals() iter.Seq[sim.Arrival] {
	load := sim.Load{Hosts: hosts, Duration: s.lasts, Key: key}
	for _, demand := range s.demand {
		load.PerSecond += demand
	}
	return func(yield func(sim.Arrival) bool) {
		for arrival := range load.Arrivals(rand.Uint64()) {
			draw := rand.Float64() * load.PerSecond
			for arrival.Host = 0; arrival.Host < hosts-1 && draw >= s.demand[arrival.Host]; arrival.Host++ {
				draw -= s.demand[arrival.Host]
			}
			if !yield(arrival) {
				return
			}
		}
	}
}
