package sim

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/tokens"
)

// This file has the commands that state what must be so. They print nothing.

var errUnmet = errors.New("not so")

func expect(holds bool, got string) error {
	if holds {
		return nil
	}
	return fmt.Errorf("%w: got %s", errUnmet, got)
}

// within reads "N", "LEAST..MOST", "LEAST.." or "..MOST", of numbers or of durations.
func (w *words) within(value int64) bool {
	text := w.next()
	least, most, isRange := strings.Cut(text, "..")
	if !isRange {
		most = least
	}
	bound := func(text string, open int64) int64 {
		if text == "" {
			return open
		}
		if span, err := time.ParseDuration(text); err == nil {
			return int64(span)
		}
		n, err := strconv.ParseInt(text, 10, 64)
		w.fail(err)
		return n
	}
	low, high := bound(least, math.MinInt64), bound(most, math.MaxInt64)
	return low <= value && value <= high
}

// allWithin reads pairs of a figure's name and its bounds, for as long as it knows the names.
func (w *words) allWithin(figures map[string]int64) bool {
	holds := true
	for w.more() {
		value, known := figures[w.rest[0]]
		if !known {
			break
		}
		w.next()
		holds = w.within(value) && holds
	}
	return holds
}

// count begins a tally of the named agents' calls, or of everybody's.
func (s *script) count(w *words) (err error) {
	s.calls.tally = tally{}
	for w.more() && err == nil {
		err = s.withAgent(w, func(a *agent) error {
			s.calls.tally.only = append(s.calls.tally.only, a)
			return nil
		})
	}
	return err
}

func wantNumber(w *words, value int64) error {
	return expect(w.within(value), strconv.FormatInt(value, 10))
}

func (s *script) wantAdmitted(w *words) error { return wantNumber(w, s.calls.tally.admittedCost) }

func (s *script) wantRefused(w *words) error { return wantNumber(w, s.calls.tally.refused) }

func (s *script) wantAsked(w *words) error { return wantNumber(w, s.calls.tally.asked) }

func (s *script) wantUnflagged(w *words) error { return wantNumber(w, s.calls.tally.unflagged) }

// wantCall judges the last call that returned.
func (s *script) wantCall(w *words) error {
	last, verdict := s.calls.last, w.next()
	if verdict != "admitted" && verdict != "refused" {
		return fmt.Errorf("%q is neither admitted nor refused", verdict)
	}
	holds := last.err == nil && last.Allowed == (verdict == "admitted")
	if w.take("locally") {
		holds = holds && !last.asked
	} else if w.take("asking") {
		holds = holds && last.asked
	}
	holds = w.take("outage") == last.Outage && holds
	if w.take("by") {
		holds = w.next() == last.Rule && holds
	}
	holds = w.allWithin(map[string]int64{"remaining": last.Remaining, "retry-after": int64(last.RetryAfter)}) && holds
	return expect(holds, resultText(last)+", rule "+last.Rule)
}

// explain reads a key and asks the newest leader about it.
func (s *script) explain(w *words) (ledger.KeyStatus, error) {
	key := w.key()
	l, err := s.liveLeader()
	if err != nil {
		return ledger.KeyStatus{}, err
	}
	status, known := l.ledger.Explain(l.clock(), key)
	if !known {
		return status, fmt.Errorf("there is no rule %q", key.Rule)
	}
	return status, nil
}

func (s *script) wantKey(w *words) error {
	status, err := s.explain(w)
	if err != nil {
		return err
	}
	figures := map[string]int64{
		"level": status.Level, "reserve": status.Reserve, "holders": int64(len(status.Holders)),
		"withheld": status.Withheld, "used": status.Limit.Burst - status.Level - status.Withheld,
	}
	return expect(w.allWithin(figures), s.statusText(status))
}

// wantShare judges what the leader has last granted an agent.
func (s *script) wantShare(w *words) error {
	name := w.next()
	status, err := s.explain(w)
	if err != nil {
		return err
	}
	figures := map[string]int64{"rate": 0, "cap": 0}
	for _, h := range status.Holders {
		if s.ids[h.ID] == name {
			figures["rate"], figures["cap"] = (h.Share.Rate+tokens.PerSecond/2)/tokens.PerSecond, h.Share.Cap
		}
	}
	return expect(w.allWithin(figures), s.statusText(status))
}

// wantTotals judges the tokens that the leader has counted for a rule's metrics.
func (s *script) wantTotals(w *words) error {
	name := w.next()
	l, err := s.liveLeader()
	if err != nil {
		return err
	}
	for _, rule := range l.ledger.Rules() {
		if rule.Rule == name {
			holds := w.allWithin(map[string]int64{"admitted": rule.Admitted, "refused": rule.Refused})
			return expect(holds, fmt.Sprintf("admitted %d, refused %d", rule.Admitted, rule.Refused))
		}
	}
	return fmt.Errorf("there is no rule %q", name)
}

func (s *script) wantLeader(w *words) error {
	want := w.next()
	l, err := s.liveLeader()
	if err != nil {
		return err
	}
	got := "settled"
	if l.ledger.Recovering() {
		got = "waiting"
	}
	return expect(got == want, got)
}
