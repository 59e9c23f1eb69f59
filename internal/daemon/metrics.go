package daemon

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ration-limiter/ration/agent/metrics"
	"github.com/ration-limiter/ration/internal/daemon/envoy"
	"github.com/ration-limiter/ration/internal/serve"
)

func newRegistry(source metrics.Source, calls *service, rateLimits *envoy.Service) *prometheus.Registry {
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	counter := func(name, help string, value func() uint64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	registry := serve.NewRegistry()
	registry.MustRegister(
		metrics.NewCollector(source),
		gauge("ration_daemon_waiters", "Remote calls that are waiting for tokens or a permit.",
			func() float64 { return float64(calls.waiters.Load()) }),
		gauge("ration_daemon_holds", "Reservations and permits that remote callers hold.",
			func() float64 { live, _ := calls.holds.counts(); return float64(live) }),
		counter("ration_daemon_holds_expired_total", "Reservations and permits that their holders abandoned.",
			func() uint64 { _, expired := calls.holds.counts(); return expired }),
		counter("ration_daemon_forward_auth_unchecked_total", "Proxied requests admitted because no rules had arrived.", calls.unchecked.Load),
		counter("ration_daemon_envoy_late_total", "Envoy requests decided by on_outage because their deadline came first.", rateLimits.Late),
	)
	return registry
}
