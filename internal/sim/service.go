package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/rules"
)

// requireService checks that the fleet has recovered: a limiter that refuses
// everything would pass every other check.
func (t *trial) requireService() error {
	var failures []error
	for _, s := range t.subjects {
		if s.kind() == rules.Concurrency {
			failures = append(failures, t.requirePermits(s))
		} else {
			failures = append(failures, t.requireAccuracy(s))
		}
	}
	return errors.Join(failures...)
}

// requireAccuracy checks three things. The whole burst can be spent at once, so
// nothing is stuck in a share. A light load passes. Under a heavy one no token
// is lost. A key that refills slowly or has a debt may rightly still be spent,
// so a fresh one stands in.
func (t *trial) requireAccuracy(s *subject) error {
	rule := s.rule
	p := probe{trial: t, subject: s, key: protocol.Key{Rule: s.name, Name: trialKey}}
	if protocol.Slow(&rule.Limit) || t.judge.overdrawn[s.name] > 0 {
		p.key.Name = "fresh"
	} else {
		p.call(rule.Limit.Burst)
		if t.run(protocol.Lease); p.admitted == 0 {
			return fmt.Errorf("after the faults, rule %s refuses its whole burst", s.name)
		}
	}
	p.admitted, p.begin, p.ideal = 0, t.now, envelope.NewIdeal(rule.Limit, t.start.Add(t.now))
	p.offer(0.4, 1500*time.Millisecond)
	if err := p.compare("light"); err != nil {
		return err
	}
	p.admitted = max(p.admitted, p.wanted) // What the light load lost has been judged.
	p.offer(3, 2*time.Second)
	// What the shares hold when the load ends is not lost.
	l := t.leader()
	status, _ := l.ledger.Explain(l.clock(), p.key)
	for p.admitted += max(status.Level, 0); p.ideal.Allow(t.now-p.begin, 1); {
		p.wanted++
	}
	// The pool seems full until the first reports come, and forfeits that refill once.
	p.admitted += int64(envelope.PerSecond(rule.Limit.Rate) * 2 * protocol.DefaultInterval.Seconds())
	return p.compare("heavy")
}

// probe compares one key with the ideal.
type probe struct {
	*trial
	subject                   *subject
	key                       protocol.Key
	begin                     time.Duration
	ideal                     *envelope.Ideal
	wanted, admitted, outages int64
}

func (p *probe) call(cost int64) {
	a := p.caller()
	a.do(func() {
		a.decide(core.Spend, []protocol.Part{{Key: p.key, Cost: cost}}, func(r result) {
			if r.Allowed {
				p.admitted += cost
			}
			if r.Outage {
				p.outages++
			}
		})
	})
}

// offer makes calls at a multiple of the limit, and lets their reports arrive.
func (p *probe) offer(load float64, span time.Duration) {
	for end := p.now + span; p.now < end; {
		p.run(p.exponential(load * p.subject.perSecond))
		cost := p.part(p.subject).Cost
		if p.ideal.Allow(p.now-p.begin, cost) {
			p.wanted += cost
		}
		p.call(cost)
	}
	p.run(protocol.MinAskTimeout)
}

func (p *probe) compare(load string) error {
	const least = 0.99
	// A call may fall on either side of a token's arrival.
	if float64(p.admitted+p.subject.maxCost) < least*float64(p.wanted) || p.outages > 0 {
		return fmt.Errorf("after the faults, under a %s load rule %s yields %d of %d, with %d outage decisions",
			load, p.subject.name, p.admitted, p.wanted, p.outages)
	}
	return nil
}

// requirePermits has one process take every permit.
func (t *trial) requirePermits(s *subject) error {
	a, permits, got := t.caller(), s.rule.Limit.Burst, int64(0)
	for range permits + 1 {
		a.do(func() {
			a.decide(core.Acquire, []protocol.Part{t.part(s)}, func(r result) {
				if r.Allowed {
					got++
				}
			})
		})
		t.run(protocol.MinAskTimeout / 4)
	}
	if got != permits {
		return fmt.Errorf("after the faults, rule %s gives %d of its %d permits", s.name, got, permits)
	}
	return nil
}
