package sim

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ration-limiter/ration/rules"
)

// This file has the commands that build a fleet, let time pass and break things.

func (s *script) setRule(w *words) error {
	name := w.next()
	s.specs[name] = fmt.Sprintf("{name: %s, %s}", name, strings.Join(w.all(), " "))
	return s.publishRules()
}

func (s *script) deleteRule(w *words) error {
	delete(s.specs, w.next())
	return s.publishRules()
}

func (s *script) publishRules() error {
	set, err := rules.Parse(fmt.Appendf(nil, "rules: [%s]", strings.Join(slices.Sorted(maps.Values(s.specs)), ", ")))
	if err != nil {
		return err
	}
	s.rules, s.editions = set, append(s.editions, set)
	for _, l := range s.leaders {
		l.do(func() { l.ledger.SetRules(l.clock(), set) })
	}
	return nil
}

// liveLeader returns the newest leader.
func (s *script) liveLeader() (*leader, error) {
	if len(s.leaders) == 0 || s.leader().dead {
		return nil, errors.New("there is no leader")
	}
	return s.leader(), nil
}

func (s *script) reset(w *words) error {
	key := w.key()
	l, err := s.liveLeader()
	if err != nil {
		return err
	}
	l.do(func() { l.ledger.Reset(l.clock(), key) })
	s.calls.forget(key)
	return nil
}

// electLeader starts a term. A leader that is alive goes on until the overlap ends.
func (s *script) electLeader(w *words) error {
	var overlap time.Duration
	if w.take("overlap") {
		overlap = w.duration()
	}
	if s.rules == nil || s.now < s.etcd.downUntil {
		return errors.New("a leader needs rules and etcd")
	}
	for _, l := range s.leaders {
		l.trust(min(l.trustedUntil, s.now+max(overlap-trustMargin, 0)))
	}
	l := s.elect(overlap)
	s.names[&l.process] = fmt.Sprintf("L%d", l.term)
	return nil
}

// startNamed starts an agent, which takes the name from any that had it.
func (s *script) startNamed(name string, daemon func() *agent) *agent {
	a := s.startAgent(daemon)
	if daemon != nil {
		a.path.roundTrip = 0
	}
	s.agents[name], s.names[&a.process], s.ids[a.id] = a, name, name
	s.calls.watchLease(a)
	return a
}

func (s *script) startHosts(w *words) error {
	for w.more() {
		s.startNamed(w.next(), nil)
	}
	return nil
}

func (s *script) startDaemon(w *words) error {
	s.startNamed(w.next(), nil).serveProcesses()
	return nil
}

func (s *script) startProcesses(w *words) error {
	var names []string
	for w.more() && w.rest[0] != "on" {
		names = append(names, w.next())
	}
	w.take("on")
	daemon := w.next()
	if a := s.agents[daemon]; a == nil || a.relay == nil {
		return fmt.Errorf("there is no daemon %q", daemon)
	}
	for _, name := range names {
		s.startNamed(name, func() *agent { return s.agents[daemon] })
	}
	return nil
}

// withAgent reads an agent's name.
func (s *script) withAgent(w *words, use func(*agent) error) error {
	name := w.next()
	a := s.agents[name]
	if a == nil || a.dead {
		return fmt.Errorf("no agent %q is alive", name)
	}
	return use(a)
}

func (s *script) runFor(w *words) error {
	if w.take("retry-after") {
		s.run(s.calls.last.RetryAfter)
	} else {
		s.run(w.duration())
	}
	return nil
}

// setWall says what the true wall clock reads when the script begins.
func (s *script) setWall(w *words) (err error) {
	if len(s.leaders) > 0 {
		return errors.New("the wall clock is set before the first election; later, use step-wall")
	}
	s.start, err = time.Parse(time.RFC3339, w.next())
	return err
}

func (s *script) stepWall(w *words) error {
	if step := w.duration(); w.take("everywhere") {
		s.start = s.start.Add(step)
		s.calls.keepDates(step)
	} else {
		s.wallError += step
	}
	return nil
}

func (s *script) setRoundTrip(w *words) error {
	return s.withAgent(w, func(a *agent) error {
		a.path.roundTrip = w.duration()
		return nil
	})
}

// lanes reads "up" or "down". Neither means both.
func lanes(w *words, a *agent) []*lane {
	switch {
	case w.take("up"):
		return []*lane{&a.path.up}
	case w.take("down"):
		return []*lane{&a.path.down}
	}
	return []*lane{&a.path.up, &a.path.down}
}

func (s *script) hold(w *words) error {
	return s.withAgent(w, func(a *agent) error {
		for _, l := range lanes(w, a) {
			l.held = true
		}
		return nil
	})
}

func (s *script) deliver(w *words) error {
	return s.withAgent(w, func(a *agent) error {
		for _, l := range lanes(w, a) {
			for _, arrival := range l.parked {
				s.schedule(0, arrival)
			}
			l.held, l.parked = false, nil
		}
		s.run(0)
		return nil
	})
}

// cut breaks an agent's connection, with all that is on the way.
func (s *script) cut(w *words) error {
	return s.withAgent(w, func(a *agent) error {
		if a.stream == nil {
			return errors.New("it has no connection")
		}
		a.stream.server.do(a.stream.end)
		a.do(a.disconnect)
		return nil
	})
}

func (s *script) kill(w *words) error {
	if !w.take("leader") {
		return s.withAgent(w, func(a *agent) error {
			a.stop()
			return nil
		})
	}
	l, err := s.liveLeader()
	if err == nil {
		l.stop()
		l.writeLost = true
	}
	return err
}

// close returns when the library's Close would.
func (s *script) close(w *words) error {
	return s.withAgent(w, func(a *agent) error {
		s.calls.dropPermits(a)
		a.do(func() { a.core.Close(a.clock()) })
		s.after(closeTimeout, a.stop)
		for !a.dead {
			s.step()
		}
		s.say("%s has closed", s.names[&a.process])
		return nil
	})
}

func (s *script) freeze(w *words) error {
	if !w.take("leader") {
		return s.withAgent(w, func(a *agent) error {
			a.frozenUntil = s.now + w.duration()
			return nil
		})
	}
	l, err := s.liveLeader()
	if err == nil {
		l.frozenUntil = s.now + w.duration()
	}
	return err
}

// etcdDown keeps the leader from confirming its term. The term goes on afterwards,
// since etcd extends every lease when it comes back.
func (s *script) etcdDown(w *words) error {
	span := w.duration()
	l, err := s.liveLeader()
	if err != nil {
		return err
	}
	s.etcd.downUntil = s.now + span
	l.trust(s.now + electionTTL - trustMargin)
	s.after(span, func() { l.trust(never) })
	return nil
}
