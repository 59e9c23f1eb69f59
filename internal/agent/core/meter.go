package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// A key is busy after busyCalls that are no more than busyGap apart.
	busyCalls = 3
	// A meter remembers memorySpan, which is enough calls for a steady estimate.
	memorySpan = 6 * time.Second
	// minSpan keeps a few calls in a row from looking like a flood.
	minSpan = 2 * time.Millisecond
	// surprise is the squared number of standard deviations beyond which a
	// change in the number of calls is taken for real.
	surprise = 12
)

// busyGap is longer for a burst that holds very many calls. Stock then costs nobody
// anything, and a caller that goes round many keys may be slow only because it must ask.
func busyGap(burst, cost int64) time.Duration {
	const veryMany = 10_000
	if burst/veryMany >= cost {
		return 2 * time.Second
	}
	return 500 * time.Millisecond
}

// meter estimates a key's demand on this host, admitted and refused alike. It
// averages chance away, but follows a real rise or fall at once.
type meter struct {
	recent, past sample
	from         time.Duration // when recent began
}

type sample struct {
	calls, cost int64
	span        time.Duration
}

func (s sample) plus(o sample) sample {
	return sample{s.calls + o.calls, tokens.Sum(s.cost, o.cost), s.span + o.span}
}

// surprises reports whether a sample has far more or fewer calls than an earlier one would give.
func (s sample) surprises(past sample) bool {
	if past.span == 0 || s.span < minSpan {
		return false
	}
	expected := float64(tokens.MulDiv(past.calls, int64(s.span), int64(past.span)))
	off := float64(s.calls) - expected
	return off*off > surprise*(expected+1)
}

func (m *meter) count(now time.Duration, calls, cost int64) {
	if m.past.span == 0 && m.recent.calls == 0 {
		m.from = now
	}
	m.recent = m.recent.plus(sample{calls: calls, cost: cost})
}

// read returns the demand in a Share's unit, or zero for a quiet key, and the
// mean cost of a call.
func (m *meter) read(now, interval time.Duration, burst int64) (demand, cost int64) {
	recent := m.recent
	recent.span = now - m.from
	all := m.past.plus(recent)
	if all.calls == 0 {
		*m = meter{}
		return 0, 0
	}
	cost = max(all.cost/all.calls, 1)
	surprised := recent.surprises(m.past)
	if surprised {
		all = recent
	}
	if surprised || recent.span >= interval/2 {
		m.remember(now, all)
	}
	if all.calls < busyCalls || all.span/time.Duration(all.calls) > busyGap(burst, cost) {
		return 0, cost
	}
	return tokens.RateOf(all.cost, max(all.span, minSpan)), cost
}

func (m *meter) remember(now time.Duration, past sample) {
	for past.span > memorySpan {
		past = sample{past.calls / 2, past.cost / 2, past.span / 2}
	}
	*m = meter{past: past, from: now}
}

// warm reports whether a reading could show demand.
func (m *meter) warm() bool { return m.past.calls+m.recent.calls >= busyCalls }
