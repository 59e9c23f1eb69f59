// Package metrics exports an agent's counters to Prometheus, by rule and never
// by key. They are read when they are scraped, so decisions cost no more.
//
//	registry.MustRegister(metrics.NewCollector(a))
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ration-limiter/ration/agent"
)

// Source is an [*agent.Agent].
type Source interface {
	Stats() agent.Stats
}

type collector struct {
	source Source
	all    []*prometheus.Desc

	decisions, outageDecisions, askedDecisions, keys, beyondCap *prometheus.Desc
	connected, outage, notReady, askSeconds                     *prometheus.Desc
	keyBytes, keyBudget, askReasons                             *prometheus.Desc
}

// NewCollector returns a collector of source's counters. To register several
// agents together, label each with [prometheus.WrapRegistererWith].
func NewCollector(source Source) prometheus.Collector {
	c := &collector{source: source}
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		desc := prometheus.NewDesc("ration_agent_"+name, help, labels, nil)
		c.all = append(c.all, desc)
		return desc
	}
	c.decisions = describe("decisions_total", "Decisions: admitted, refused, or shadowed (admitted only because the rule is a shadow).", "rule", "outcome")
	c.outageDecisions = describe("outage_decisions_total", "Decisions made under an outage policy.", "rule")
	c.askedDecisions = describe("asked_decisions_total", "Decisions that waited for the leader. The rest were local.", "rule")
	c.askReasons = describe("ask_reasons_total", "Decisions that waited for the leader, by why they asked.", "rule", "reason")
	c.keys = describe("keys", "Keys in memory.", "rule")
	c.beyondCap = describe("beyond_cap_total", "Calls whose key found no room in memory or under the cap on keys.", "rule")
	c.keyBytes = describe("key_memory_bytes", "Memory that keys take, over all rules.")
	c.keyBudget = describe("key_memory_budget_bytes", "Memory that keys may take.")
	c.connected = describe("connected", "1 while a leader or a daemon answers.")
	c.outage = describe("outage", "1 while outage policies apply.")
	c.notReady = describe("not_ready_total", "Calls made before any rules had arrived.")
	c.askSeconds = describe("ask_duration_seconds", "Time from an ask to its answer.")
	return c
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		descs <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	emit := func(desc *prometheus.Desc, kind prometheus.ValueType, value int64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, kind, float64(value), labels...)
		out <- orInvalid(desc, metric, err)
	}
	stats := c.source.Stats()
	emit(c.connected, prometheus.GaugeValue, oneIf(stats.Connected))
	emit(c.outage, prometheus.GaugeValue, oneIf(stats.Outage))
	emit(c.notReady, prometheus.CounterValue, stats.NotReady)
	emit(c.keyBytes, prometheus.GaugeValue, stats.KeyBytes)
	emit(c.keyBudget, prometheus.GaugeValue, stats.KeyBudget)
	out <- histogram(c.askSeconds, stats.AskLatency)
	for _, rule := range stats.Rules {
		emit(c.decisions, prometheus.CounterValue, rule.Admitted, rule.Rule, "admitted")
		emit(c.decisions, prometheus.CounterValue, rule.Refused, rule.Rule, "refused")
		emit(c.decisions, prometheus.CounterValue, rule.Shadowed, rule.Rule, "shadowed")
		emit(c.outageDecisions, prometheus.CounterValue, rule.Outage, rule.Rule)
		emit(c.askedDecisions, prometheus.CounterValue, rule.Asked, rule.Rule)
		emit(c.keys, prometheus.GaugeValue, rule.Keys, rule.Rule)
		emit(c.beyondCap, prometheus.CounterValue, rule.BeyondCap, rule.Rule)
		for reason, calls := range rule.AskReasons {
			emit(c.askReasons, prometheus.CounterValue, calls, rule.Rule, reason)
		}
	}
}

func histogram(desc *prometheus.Desc, latency agent.Latency) prometheus.Metric {
	var total uint64
	buckets := make(map[float64]uint64, len(latency.Bounds))
	for i, count := range latency.Counts {
		if total += count; i < len(latency.Bounds) {
			buckets[latency.Bounds[i].Seconds()] = total
		}
	}
	metric, err := prometheus.NewConstHistogram(desc, total, latency.Sum.Seconds(), buckets)
	return orInvalid(desc, metric, err)
}

// orInvalid fails a scrape where the library's Must functions would panic.
func orInvalid(desc *prometheus.Desc, metric prometheus.Metric, err error) prometheus.Metric {
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return metric
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
