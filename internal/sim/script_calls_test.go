package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
)

// This file has the commands that make calls.

const (
	// usualPatience is how long a waiting call waits, unless the script says.
	usualPatience = time.Minute
	// maxDrained ends a drain that is never refused.
	maxDrained = 100_000
)

// scriptedCall is one call of the library that gives a decision.
type scriptedCall struct {
	verb     string
	agent    *agent
	parts    []protocol.Part
	patience time.Duration
	returned bool
}

// readCall reads "AGENT KEY [COST]... [within SPAN]".
func (s *script) readCall(verb string, w *words) (*scriptedCall, error) {
	c := &scriptedCall{verb: verb, patience: usualPatience}
	err := s.withAgent(w, func(a *agent) error {
		c.agent, c.parts = a, []protocol.Part{w.part()}
		return nil
	})
	for err == nil && w.more() {
		if w.take("within") {
			c.patience = w.duration()
		} else {
			c.parts = append(c.parts, w.part())
		}
	}
	return c, errors.Join(err, w.err)
}

// begin starts a call, and narrates its result if it is loud.
func (s *script) begin(c *scriptedCall, loud bool) error {
	a, began := c.agent, s.now
	c.returned = false
	done := func(r result) {
		c.returned = true
		s.calls.note(c, r, s.rules, began, s.now)
		if loud {
			s.say("%s: %s %s = %s", s.names[&a.process], c.verb, partsText(c.parts), resultText(r))
		}
	}
	var call func()
	switch c.verb {
	case "allow", "reserve":
		call = func() { a.decide(core.Spend, c.parts, done) }
	case "peek":
		c.parts[0].Cost = 0
		call = func() { a.decide(core.Look, c.parts, done) }
	case "try-acquire":
		call = func() { a.decide(core.Acquire, c.parts, done) }
	case "wait":
		call = func() { a.wait(core.Spend, c.parts[0], c.patience, done) }
	case "acquire":
		call = func() { a.wait(core.Acquire, c.parts[0], c.patience, done) }
	default:
		return fmt.Errorf("%q is not a call that gives a decision", c.verb)
	}
	a.do(call)
	return nil
}

// complete makes a call and lets time pass until it returns.
func (s *script) complete(c *scriptedCall, loud bool) error {
	if err := s.begin(c, loud); err != nil {
		return err
	}
	for end := s.now + c.patience + protocol.Lease; !c.returned; s.step() {
		if s.events.Next() > end {
			return errors.New("the call never returns")
		}
	}
	return nil
}

func (s *script) blocking(verb string) func(*words) error {
	return func(w *words) error {
		c, err := s.readCall(verb, w)
		if err != nil {
			return err
		}
		return s.complete(c, true)
	}
}

func (s *script) background(w *words) error {
	c, err := s.readCall(w.next(), w)
	if err != nil {
		return err
	}
	return s.begin(c, true)
}

// drain calls until it is refused, and tells only the sum.
func (s *script) drain(w *words) error {
	c, err := s.readCall("allow", w)
	if err != nil {
		return err
	}
	defer s.setDetail(s.setDetail(min(s.detail, showCalls)))
	for calls := range int64(maxDrained) {
		if err := s.complete(c, false); err != nil {
			return err
		}
		if last := s.calls.last; !last.Allowed {
			s.say("%s: drain %s = %d admitted, then %s", s.names[&c.agent.process], keyText(c.parts[0].Key), calls*c.parts[0].Cost, resultText(last))
			return nil
		}
	}
	return fmt.Errorf("%d calls were admitted, and none refused", maxDrained)
}

type loadID struct {
	agent *agent
	key   protocol.Key
}

type steadyLoad struct{ stopped bool }

// load reads "AGENT KEY [COST] every GAP", or "AGENT KEY off".
func (s *script) load(w *words) error {
	return s.withAgent(w, func(a *agent) error {
		part := w.part()
		id, load := loadID{a, part.Key}, &steadyLoad{}
		if old := s.loads[id]; old != nil {
			old.stopped = true
		}
		if w.take("off") {
			return nil
		}
		w.take("every")
		gap := w.duration()
		if gap <= 0 {
			return errors.New("the gap between calls must be positive")
		}
		s.loads[id] = load
		var next func()
		next = func() {
			if !load.stopped && !a.dead {
				s.after(gap, next)
				_ = s.begin(&scriptedCall{verb: "allow", agent: a, parts: []protocol.Part{part}}, false) // It knows this verb.
			}
		}
		s.after(gap, next)
		return nil
	})
}

// adjust runs a verb that gives no decision. It reads "AGENT KEY [COST]".
func (s *script) adjust(verb string, w *words, change func(*agent, *core.Table, protocol.Part) error) error {
	return s.withAgent(w, func(a *agent) (err error) {
		said := strings.Join(w.rest, " ")
		part := w.part()
		t := a.core.Table(part.Key.Rule)
		if t == nil || !a.running() {
			return fmt.Errorf("the agent is frozen, or knows no rule %q", part.Key.Rule)
		}
		s.say("%s: %s %s", s.names[&a.process], verb, said)
		a.do(func() { err = change(a, t, part) })
		return err
	})
}

// settle corrects the agent's oldest open reservation of the key.
func (s *script) settle(w *words) error {
	return s.adjust("settle", w, func(a *agent, t *core.Table, actual protocol.Part) error {
		i := slices.IndexFunc(s.calls.admitted, func(r *admitted) bool { return r.agent == a && r.key == actual.Key && r.reserved })
		if i < 0 {
			return errors.New("nothing is reserved")
		}
		reservation := s.calls.admitted[i]
		reservation.reserved = false
		if more := actual.Cost - reservation.Cost; more >= 0 {
			return a.core.Charge(a.clock(), t, actual.Key.Name, more)
		}
		unused := reservation.Cost - actual.Cost
		reservation.Cost = actual.Cost
		return a.core.Refund(a.clock(), t, actual.Key.Name, unused, t.SpentAt(actual.Key.Name, a.clockAt(reservation.Call), &reservation.decision))
	})
}

// refund takes back part of the agent's last call that was large enough.
func (s *script) refund(w *words) error {
	return s.adjust("refund", w, func(a *agent, t *core.Table, part protocol.Part) error {
		for _, spent := range slices.Backward(s.calls.admitted) {
			if spent.agent == a && spent.key == part.Key && spent.Cost >= part.Cost {
				spent.Cost -= part.Cost
				if t.Find(part.Key.Name).Refund(part.Cost) {
					return nil
				}
				return a.core.Refund(a.clock(), t, part.Key.Name, part.Cost, a.clock())
			}
		}
		return errors.New("no call has spent that much")
	})
}

func (s *script) charge(w *words) error {
	return s.adjust("charge", w, func(a *agent, t *core.Table, part protocol.Part) error {
		return a.core.Charge(a.clock(), t, part.Key.Name, part.Cost)
	})
}

func (s *script) pause(w *words) error {
	return s.adjust("pause", w, func(a *agent, t *core.Table, part protocol.Part) error {
		return a.core.Pause(a.clock(), t, part.Key.Name, w.duration())
	})
}

func (s *script) release(w *words) error {
	return s.adjust("release", w, func(a *agent, _ *core.Table, part protocol.Part) error {
		i := slices.IndexFunc(s.calls.permits, func(p heldPermit) bool { return p.agent == a && p.key == part.Key })
		if i < 0 {
			return errors.New("no permit is held")
		}
		a.release(part.Key, s.calls.permits[i].acquired)
		s.calls.permits = slices.Delete(s.calls.permits, i, i+1)
		return nil
	})
}
