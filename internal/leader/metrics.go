package leader

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// metrics reads the replica when it is scraped, so it costs nothing between.
// Labels name rules and never keys, which callers choose.
type metrics struct{ replica *replica }

// Describe leaves the collector unchecked, as its metrics vary with the phase.
func (metrics) Describe(chan<- *prometheus.Desc) {}

type samples chan<- prometheus.Metric

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("ration_leader_"+name, help, labels, nil)
}

func (s samples) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (s samples) counter(desc *prometheus.Desc, value int64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
}

func (s samples) flag(desc *prometheus.Desc, set bool) {
	if set {
		s.gauge(desc, 1)
	} else {
		s.gauge(desc, 0)
	}
}

// Collect implements prometheus.Collector.
func (m metrics) Collect(out chan<- prometheus.Metric) {
	r, s := m.replica, samples(out)
	now, _ := r.state.Load()
	s.flag(describe("leading", "1 while this replica serves agents in a term that etcd confirms."), now.phase == serving)
	s.flag(describe("unconfirmed", "1 while it serves agents in a term that it cannot confirm with etcd."), now.phase == unconfirmed)
	s.flag(describe("rules_file_error", "1 while its rules file is not in force."), r.rulesFileError() != nil)
	s.gauge(describe("replicas", "Replicas in the election; 0 if etcd does not answer."), float64(len(now.view)))
	s.counter(describe("elections_total", "Terms that this replica has won."), r.elections.Load())
	s.counter(describe("reports_total", "Reports from agents."), r.governor.reports.Load())
	s.counter(describe("asks_total", "Asks from agents."), r.governor.asks.Load())
	s.counter(describe("shed_asks_total", "Asks left undecided because of overload, or because they came too late."), r.governor.shed.Load())
	s.counter(describe("checkpoint_records_total", "Keys written to checkpoints."), r.stored.Records.Load())
	s.counter(describe("checkpoint_bytes_total", "Bytes written to checkpoints."), r.stored.Bytes.Load())
	s.counter(describe("store_failures_total", "Failed reads and writes of the roster and checkpoints."), r.stored.Failures.Load())
	s.gauge(describe("etcd_used_bytes", "What etcd's keys and their history take."), float64(r.space.UsedBytes.Load()))
	s.gauge(describe("etcd_quota_bytes", "The size at which etcd is full."), float64(r.space.QuotaBytes.Load()))
	if now.driver != nil {
		m.collectTerm(s, now.driver)
		m.collectRules(s, now.driver)
	}
}

func (m metrics) collectTerm(s samples, d *driver) {
	status, stored := d.ledger.Status(), &m.replica.stored
	var connected, backlog int
	for _, agent := range status.Agents {
		if backlog += agent.Backlog; agent.Connected {
			connected++
		}
	}
	unsaved := min(time.Since(time.Unix(0, stored.Saved.Load())), d.now())
	s.gauge(describe("term", "The current term."), float64(status.Term))
	s.gauge(describe("agents", "Connected agents."), float64(connected))
	s.gauge(describe("missing_agents", "Agents of the last term that a new leader still waits for."), float64(status.Missing))
	s.gauge(describe("backlog", "Answers, grants and levels waiting to be sent."), float64(backlog))
	s.gauge(describe("queue_delay_seconds", "How long a report waits for its turn."), time.Duration(d.governor.lag.Load()).Seconds())
	s.gauge(describe("max_asks", "The most asks that an agent may have unanswered; 0 without overload."), float64(d.governor.maxAsks.Load()))
	s.gauge(describe("interval_seconds", "How often agents report."), status.Interval.Seconds())
	keyBytes, keyBudget := d.ledger.KeyMemory()
	s.gauge(describe("key_memory_bytes", "Memory that keys take, over all rules."), float64(keyBytes))
	s.gauge(describe("key_memory_budget_bytes", "Memory that keys may take."), float64(keyBudget))
	s.gauge(describe("checkpoint_age_seconds", "Age of the oldest usage that may not be in etcd."), unsaved.Seconds())
	s.gauge(describe("checkpoint_stored_bytes", "Size of the checkpoints in etcd."), float64(stored.StoredBytes.Load()))
}

func (metrics) collectRules(s samples, d *driver) {
	tokens := describe("tokens_total", "Cost admitted and refused across the fleet in this term.", "rule", "outcome")
	hashed := describe("hashed_total", "Uses of hashed buckets, by keys that found no room in memory or under max_keys.", "rule")
	keys := describe("keys", "Live keys.", "rule")
	debt := describe("debt_tokens", "Overshoot that has yet to be repaid.", "rule")
	local := describe("local_tokens_total", "Admitted cost that was spent without an ask.", "rule")
	state := describe("allowance_state", "1, with the state: granted, or why the rule has no allowances.", "rule", "state")
	subscribers := describe("subscribers", "Agents that want an allowance.", "rule")
	size := describe("allowance_tokens", "The smallest allowance that a subscriber has; 0 if none has one.", "rule")
	closed := describe("closed_keys", "Keys that are taken out of the allowances.", "rule")
	debts := d.ledger.Survey(d.now(), 0, func(string) bool { return true }).Debt
	for _, rule := range d.ledger.Rules() {
		s.counter(tokens, rule.Admitted, rule.Rule, "admitted")
		s.counter(tokens, rule.Refused, rule.Rule, "refused")
		s.counter(hashed, rule.Hashed, rule.Rule)
		s.gauge(keys, float64(rule.Keys), rule.Rule)
		s.gauge(debt, float64(debts[rule.Rule]), rule.Rule)
		s.counter(local, rule.Local, rule.Rule)
		allowances := d.ledger.Allowances(d.now(), rule.Rule)
		s.gauge(state, 1, rule.Rule, string(allowances.State))
		s.gauge(subscribers, float64(allowances.Subscribers), rule.Rule)
		s.gauge(size, float64(allowances.Smallest), rule.Rule)
		s.gauge(closed, float64(allowances.ClosedKeys), rule.Rule)
	}
}
