package sim

import (
	"errors"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

const (
	// A caller usually ends its work within maxHold. Some outlast a lease, and with
	// it a daemon, a leader or a strict rule's period.
	maxHold     = 250 * time.Millisecond
	maxLongHold = 2 * protocol.Lease
	// One permit in longPermits is held for long, which takes up about a third of them.
	longPermits = 64
	// An estimate is at most the burst over estimateDivisor, so a lowered burst has room for it.
	estimateDivisor = 16
)

// moveLoad changes how much is offered, and where.
func (t *trial) moveLoad() {
	t.busy, t.load = t.rand.IntN(len(t.hosts)+1), []float64{0.2, 0.8, 1.5, 3}[t.rand.IntN(4)]
	span := t.between(100*time.Millisecond, 3*time.Second)
	if t.rand.IntN(12) == 0 {
		// Shares go back after a lease without use, and a rush follows.
		t.load, t.quietUntil = 6, t.now+protocol.Lease+time.Second
		span += t.quietUntil - t.now
	}
	if t.faulting {
		t.after(span, t.moveLoad)
	}
}

func (t *trial) caller() *agent {
	s := t.hosts[t.rand.IntN(len(t.hosts))]
	if t.busy < len(t.hosts) && t.rand.IntN(10) > 0 {
		s = t.hosts[t.busy]
	}
	if i := t.rand.IntN(1 + 3*len(s.processes)); i > 0 {
		return s.processes[i%len(s.processes)]
	}
	return s.agent
}

func (t *trial) exponential(perSecond float64) time.Duration {
	return time.Duration(t.rand.ExpFloat64() / perSecond * float64(time.Second))
}

// offer makes calls on a rule, with every verb, until the faults stop.
func (t *trial) offer(s *subject) {
	var next func()
	next = func() {
		if !t.faulting {
			return
		}
		t.after(max(t.quietUntil-t.now, 0)+t.exponential(s.perSecond*t.load), next)
		a := t.caller()
		switch {
		case a.running():
			t.call(a, s, s.key(s.hot))
			a.settle()
		case t.rand.IntN(10) == 0: // Some calls pile up on a frozen process; most go elsewhere.
			a.do(func() { t.call(a, s, s.key(s.hot)) })
		}
	}
	next()
}

func (t *trial) part(s *subject) protocol.Part {
	return protocol.Part{Key: s.key(s.hot), Cost: 1 + t.rand.Int64N(s.maxCost)}
}

func (s *subject) kind() rules.Kind { return s.rule.Limit.Kind }

// largestCost is that of the largest reservation, or of a call that drains a key.
func (s *subject) largestCost() int64 {
	if s.keys > 0 {
		return s.rule.Limit.Burst
	}
	return s.maxCost + s.rule.Limit.Burst/estimateDivisor
}

// trialCall is a call under way.
type trialCall struct {
	trial   *trial
	agent   *agent
	subject *subject
	began   time.Duration
	parts   []protocol.Part
	room    [2]protocol.Part
	// reserves is set if the cost is an estimate. The call then has one part.
	reserves bool
	// remote is set for a permit that is held through a daemon, by id.
	remote bool
	// admission is the first part's place in the judge's list for its rule.
	admission int
	// lease numbers the holder's unbroken lease in which a permit was acquired.
	lease int
}

// mayNeverFit reports whether an error is due to an override that is smaller than the call.
func (c *trialCall) mayNeverFit(err error) bool {
	return c.subject.keys > 0 && errors.Is(err, ration.ErrNeverFits)
}

// finish takes the call's result.
func (c *trialCall) finish(r result) {
	t, a, s := c.trial, c.agent, c.subject
	t.judge.finish(c, r)
	switch {
	case !r.Allowed:
	case c.remote:
		p := a.issue(c.parts[0].Key, remoteTTL)
		t.judge.issued(p)
		t.holdRemotely(t.sites[a], p, t.remoteSpan())
	case s.kind() == rules.Concurrency:
		a.after(t.holdSpan(longPermits), func() {
			t.judge.release(c)
			a.release(c.parts[0].Key, 0)
		})
	case c.reserves:
		a.after(t.holdSpan(2), func() { c.settle(r.Outage) })
	}
}

// holdSpan returns how long a caller's work takes. It is long once in so many times.
func (t *trial) holdSpan(times int) time.Duration {
	if t.rand.IntN(times) == 0 {
		return t.between(0, maxLongHold)
	}
	return t.between(0, maxHold)
}

// settle ends a reservation as the library does. A closing agent refuses, and the estimate stands.
func (c *trialCall) settle(outage bool) {
	t, a := c.trial, c.agent
	table, name, estimate := a.core.Table(c.subject.name), c.parts[0].Key.Name, c.parts[0].Cost
	actual := t.rand.Int64N(estimate + estimate/2 + 2)
	var err error
	switch {
	case actual < estimate:
		err = a.core.Refund(a.clock(), table, name, estimate-actual, table.SpentAt(name, a.clockAt(c.began), &ration.Decision{Outage: outage}))
	case actual > estimate:
		err = a.core.Charge(a.clock(), table, name, actual-estimate)
	}
	if err == nil {
		t.judge.settle(c, outage, actual)
	}
}

func (t *trial) call(a *agent, s *subject, key protocol.Key) {
	c := &trialCall{trial: t, agent: a, subject: s, began: t.now}
	parts := append(c.room[:0], t.part(s))
	parts[0].Key = key
	verb, choice := core.Spend, t.rand.IntN(100)
	if s.kind() == rules.Concurrency {
		verb, c.remote = core.Acquire, a.relay != nil
		if table := a.core.Table(s.name); c.remote && table != nil {
			a.core.KeepPermits(a.clock(), table, trialKey, remoteTTL)
		}
	} else if other := t.subjects[t.rand.IntN(len(t.subjects))]; choice < 20 && other.kind() != rules.Concurrency {
		parts = append(parts, t.part(other))
	} else if choice < 80 && t.rand.IntN(100) < t.reserving {
		c.reserves = true
		parts[0].Cost += t.rand.Int64N(s.rule.Limit.Burst/estimateDivisor+1) >> t.rand.IntN(4)
	}
	c.parts = parts
	done := c.finish
	a.openCalls++
	switch {
	case choice >= 85:
		a.wait(verb, parts[0], t.between(0, time.Second), done)
	case choice >= 80:
		if call := a.decide(verb, parts, done); call != nil {
			a.giveUpAfter(t.between(0, t.roundTrip), call, done)
		}
	default:
		a.decide(verb, parts, done)
		t.adjust(a, s, key.Name, choice)
	}
}

// adjust follows a few calls with a charge or a pause. A closing agent refuses those, which is right.
func (t *trial) adjust(a *agent, s *subject, name string, choice int) {
	const charge, pause = 50, 51
	if choice != charge && choice != pause {
		return
	}
	switch table := a.core.Table(s.name); {
	case table == nil:
	case choice == charge && s.kind() != rules.Concurrency:
		_ = a.core.Charge(a.clock(), table, name, 3)
	case choice == pause && t.rand.IntN(4) == 0:
		_ = a.core.Pause(a.clock(), table, name, t.between(0, time.Second))
	}
}
