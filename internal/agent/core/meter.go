package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// A key is busy after busyCalls that are at most busyGap apart. If its burst
	// holds ampleCalls, ampleGap will do: stock then costs nobody anything, and a
	// caller that goes round many keys may be slow only because it must ask.
	busyCalls  = 3
	busyGap    = 500 * time.Millisecond
	ampleCalls = 10_000
	ampleGap   = 2 * time.Second
	// A meter remembers at most memorySpan or memoryCalls, whichever is less:
	// enough calls for a steady estimate, but no stale ones.
	memorySpan  = 6 * time.Second
	memoryCalls = 2000
	// minSpan keeps a few calls in a row from looking like a flood.
	minSpan = 2 * time.Millisecond
	// surprise is the squared number of standard deviations beyond which a
	// change in the number of calls is taken for real.
	surprise = 12
)

// meter estimates a key's demand on this host, admitted and refused alike. It
// averages chance away, but follows a real rise or fall at once.
type meter struct {
	recent, past sample
	from         time.Duration // when recent began
}

type sample struct {
	calls, tokens int64
	span          time.Duration
}

func (m *meter) count(now time.Duration, calls, tokens int64) {
	if m.past.span == 0 && m.recent.calls == 0 {
		m.from = now
	}
	m.recent.calls += calls
	m.recent.tokens = min(m.recent.tokens+tokens, protocol.MaxCount)
}

// read returns the demand in a Share's unit, or zero for a quiet key, and the
// mean cost of a call.
func (m *meter) read(now, interval time.Duration, burst int64) (demand, cost int64) {
	recent := m.recent
	recent.span = now - m.from
	all := sample{m.past.calls + recent.calls, min(m.past.tokens+recent.tokens, protocol.MaxCount), m.past.span + recent.span}
	if all.calls == 0 {
		*m = meter{}
		return 0, 0
	}
	cost = max(all.tokens/all.calls, 1)
	surprised := false
	if m.past.span > 0 && recent.span >= minSpan {
		expected := tokens.MulDiv(m.past.calls, int64(recent.span), int64(m.past.span))
		off := min(max(recent.calls-expected, expected-recent.calls), 1<<30)
		if surprised = off*off > surprise*(min(expected, 1<<50)+1); surprised {
			all = recent
		}
	}
	if surprised || recent.span >= interval/2 {
		for m.past = all; m.past.span > memorySpan || m.past.calls > memoryCalls && m.past.span > 2*interval; {
			m.past = sample{m.past.calls / 2, m.past.tokens / 2, m.past.span / 2}
		}
		m.recent, m.from = sample{}, now
	}
	gap := busyGap
	if burst/ampleCalls >= cost {
		gap = ampleGap
	}
	if all.calls < busyCalls || all.span/time.Duration(all.calls) > gap {
		return 0, cost
	}
	return tokens.RateOf(all.tokens, max(all.span, minSpan)), cost
}

// warm reports whether a reading could show demand.
func (m *meter) warm() bool { return m.past.calls+m.recent.calls >= busyCalls }
