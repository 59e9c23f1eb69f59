package sim

import (
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// This file has the commands that are about allowances.

const (
	// askingSpan is how long an agent must keep asking before it subscribes.
	askingSpan = 2 * time.Second
	// grantSpan lets a daemon divide what the leader grants, and etcd hear of it.
	grantSpan = time.Second
)

// subscribe reads "RULE [COST] AGENT...". Each agent asks for two keys of its own, which
// nothing prints or counts.
func (s *script) subscribe(w *words) error {
	defer s.setDetail(s.setDetail(showNothing))
	defer func(before tally) { s.calls.tally = before }(s.calls.tally)
	part, names := w.part(), w.all()
	for i, wait := range []time.Duration{askingSpan, grantSpan} {
		for _, name := range names {
			part.Key.Name = strings.Repeat("+", i+1) + name
			err := s.withAgent(&words{rest: []string{name}}, func(a *agent) error {
				return s.begin(&scriptedCall{verb: "allow", agent: a, parts: []protocol.Part{part}}, false)
			})
			if err != nil {
				return err
			}
		}
		s.run(wait)
	}
	return nil
}

// notices is what a stream has been told of allowances, in order.
type notices []protocol.Notice

// about returns the size of a rule's allowance, and whether a key of it is closed.
func (all notices) about(key protocol.Key) (size int64, closed bool) {
	for _, notice := range all {
		switch {
		case notice.Key.Rule != key.Rule:
		case notice.Change == protocol.Resize:
			size, closed = notice.Tokens, closed && notice.Tokens > 0
		case notice.Key == key && notice.Change != protocol.Hint:
			closed = notice.Change == protocol.Close
		}
	}
	return size, closed
}

// wantAllowance reads "AGENT KEY N" or "AGENT KEY closed", and judges what the agent has been told.
func (s *script) wantAllowance(w *words) error {
	return s.withAgent(w, func(a *agent) error {
		size, closed := s.notices[a.stream].about(w.key())
		if w.take("closed") {
			return expect(closed, "an open key")
		}
		if closed {
			return expect(false, "a closed key")
		}
		return wantNumber(w, size)
	})
}
