package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/rules"
)

// callLog holds a script to the promise, whatever its output and expectations say.
type callLog struct {
	last     result
	tally    tally
	admitted []*admitted
	permits  []heldPermit
	leases   map[*agent]time.Duration
	failures []error
}

// tally sums the calls since the last count command.
type tally struct {
	// only, if set, lists the agents whose calls count.
	only                         []*agent
	admittedCost, refused, asked int64
	// unflagged of the refusals claim to be the limit's own.
	unflagged int64
}

func (t *tally) add(c *scriptedCall, r result) {
	if t.only != nil && !slices.Contains(t.only, c.agent) {
		return
	}
	if r.asked {
		t.asked++
	}
	if r.Allowed {
		t.admittedCost += c.parts[0].Cost
		return
	}
	t.refused++
	if r.err == nil && !r.Outage {
		t.unflagged++
	}
}

type admitted struct {
	envelope.Admission
	agent *agent
	key   protocol.Key
	kind  rules.Kind
	// excepted is set for what the promise leaves out: outages, and optimistic or shadow rules.
	excepted bool
	reserved bool
	decision ration.Decision
}

type heldPermit struct {
	agent *agent
	key   protocol.Key
	// acquired is the agent's clock, if the rule times its permits.
	acquired time.Duration
}

func (l *callLog) watchLease(a *agent) {
	a.onUpdate = func(update *protocol.Update) {
		if update.Lease > 0 && !update.Unconfirmed {
			l.leases[a] = max(l.leases[a], a.when(update.Echo+update.Lease))
		}
	}
}

func (l *callLog) note(c *scriptedCall, r result, set *rules.Set, began, now time.Duration) {
	l.last = r
	l.tally.add(c, r)
	if !r.Allowed {
		return
	}
	for _, part := range c.parts {
		rule := set.Get(part.Key.Rule)
		if rule == nil || part.Cost == 0 {
			continue
		}
		limit := rule.Match(part.Key.Name).Limit
		excepted := r.Outage && rule.OnOutage != rules.Deny || rule.Mode == rules.Optimistic || r.Shadowed
		if limit.Kind == rules.Concurrency {
			permit := heldPermit{agent: c.agent, key: part.Key}
			if limit.TargetLatency > 0 {
				permit.acquired = c.agent.clock()
			}
			l.permits = append(l.permits, permit)
			if inUse := l.permitsInUse(part.Key, now); inUse > limit.Burst && !excepted {
				l.failures = append(l.failures, fmt.Errorf("at %v, %s has %d permits in use, of %d", now, keyText(part.Key), inUse, limit.Burst))
			}
			continue
		}
		l.admitted = append(l.admitted, &admitted{
			Admission: envelope.Admission{Call: began, Return: now, Cost: part.Cost},
			agent:     c.agent, key: part.Key, kind: limit.Kind, excepted: excepted, reserved: c.verb == "reserve",
			decision: r.Decision,
		})
	}
}

// permitsInUse counts those whose holders have a lease.
func (l *callLog) permitsInUse(key protocol.Key, now time.Duration) (inUse int64) {
	for _, p := range l.permits {
		if p.key == key && !p.agent.dead && now < l.leases[p.agent] {
			inUse++
		}
	}
	return inUse
}

func (l *callLog) dropPermits(a *agent) {
	l.permits = slices.DeleteFunc(l.permits, func(p heldPermit) bool { return p.agent == a })
}

// forget lets a key start afresh. Its reservations can still be settled.
func (l *callLog) forget(key protocol.Key) {
	for _, a := range l.admitted {
		a.excepted = a.excepted || a.key == key
	}
}

// keepDates moves the calls so far back by a step of every wall clock.
func (l *callLog) keepDates(step time.Duration) {
	for _, a := range l.admitted {
		a.Call -= step
		a.Return -= step
	}
}

// judge checks each key against the highest limit of each kind that it has had.
func (l *callLog) judge(editions []*rules.Set, start time.Time) error {
	type subject struct {
		key  protocol.Key
		kind rules.Kind
	}
	admissions := map[subject][]envelope.Admission{}
	for _, a := range l.admitted {
		if !a.excepted {
			of := subject{a.key, a.kind}
			admissions[of] = append(admissions[of], a.Admission)
		}
	}
	failures := l.failures
	for of, list := range admissions {
		limit := highestLimit(editions, of.key, of.kind)
		span := envelope.Worst(list, limit, 0)
		if of.kind == rules.Quota {
			span = envelope.Quota(list, limit, start)
		}
		if span.Over() {
			failures = append(failures, fmt.Errorf("%s: %v", keyText(of.key), span))
		}
	}
	return errors.Join(failures...)
}

func highestLimit(editions []*rules.Set, key protocol.Key, kind rules.Kind) (highest rules.Limit) {
	for _, set := range editions {
		rule := set.Get(key.Rule)
		if rule == nil || rule.Match(key.Name).Limit.Kind != kind {
			continue
		}
		limit := *rule.Match(key.Name).Limit
		burst := max(limit.Burst, highest.Burst)
		if envelope.PerSecond(limit.Rate) >= envelope.PerSecond(highest.Rate) {
			highest = limit
		}
		highest.Burst = burst
	}
	return highest
}
