package ledger

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// windowSlots bounds a strict limit's memory. Tokens spent within this part
	// of a period come back together, with the last of them.
	windowSlots = 1024
	// A key's debt is at most debtBursts bursts plus debtSpan of refill, so
	// that one absurd charge does not close it for ever.
	debtBursts = 10
	debtSpan   = time.Hour
)

// moment is one instant on both clocks. Only quotas read the wall clock.
type moment struct {
	now  time.Duration
	wall time.Duration // since the Unix epoch
}

// pool is a key's fleet-wide count. The kinds of limit differ only here, in
// how a spent token comes back. A concurrency pool is never spent: its level
// is the number of permits.
type pool struct {
	tokens.Bucket
	turnsAt int64
	window  *window
}

// window lists a strict limit's spent tokens, oldest first.
type window struct {
	slots []slot
}

type slot struct {
	until  time.Duration
	tokens int64
}

func fullPool(at moment, limit *rules.Limit) pool {
	p := pool{Bucket: tokens.NewBucket(at.now, limit.Burst)}
	p.advance(at, limit)
	return p
}

func (p *pool) advance(at moment, limit *rules.Limit) {
	if limit.Kind == rules.Bucket {
		p.Advance(at.now, limit.Rate, limit.Burst)
		return
	}
	p.Advance(at.now, rules.Rate{}, limit.Burst)
	if limit.Kind == rules.Quota && int64(at.wall/time.Second) >= p.turnsAt {
		p.Level = min(p.Level, 0) + limit.Burst
		p.turnsAt = limit.Calendar.End(time.Unix(0, int64(at.wall))).Unix()
	}
	for w := p.window; w != nil && len(w.slots) > 0 && w.slots[0].until <= p.At(); w.slots = w.slots[1:] {
		p.Level += w.slots[0].tokens
	}
}

func (p *pool) spend(amount int64, limit *rules.Limit) {
	p.spendFor(amount, tokens.Micros(limit.Rate.Micros), limit)
}

// spendFor is spend with the time for which a strict limit counts the tokens.
func (p *pool) spendFor(amount int64, span time.Duration, limit *rules.Limit) {
	if amount > p.Level {
		amount = min(amount, p.Level+maxDebt(limit))
	}
	if amount <= 0 || limit.Kind == rules.Concurrency {
		return
	}
	p.Level -= amount
	if limit.Kind != rules.Strict {
		return
	}
	if p.window == nil {
		p.window = &window{}
	}
	p.window.add(tokens.Add(p.At(), span), amount, max(tokens.Micros(limit.Rate.Micros)/windowSlots, 1))
}

func (w *window) add(until time.Duration, amount int64, width time.Duration) {
	i := len(w.slots)
	for i > 0 && w.slots[i-1].until/width > until/width {
		i--
	}
	if i > 0 && w.slots[i-1].until/width == until/width {
		w.slots[i-1] = slot{max(w.slots[i-1].until, until), w.slots[i-1].tokens + amount}
	} else {
		w.slots = slices.Insert(w.slots, i, slot{until, amount})
	}
}

func maxDebt(limit *rules.Limit) int64 {
	debt := debtBursts * limit.Burst
	if limit.Kind == rules.Bucket {
		debt += tokens.Refilled(limit.Rate, debtSpan)
	}
	return debt
}

// refund takes spending back. A strict limit forgets its oldest tokens, which
// is safe whichever were meant.
func (p *pool) refund(amount int64, limit *rules.Limit) {
	amount = min(amount, limit.Burst-p.Level)
	p.Level += amount
	p.Lower(limit.Burst)
	for w := p.window; w != nil && amount > 0 && len(w.slots) > 0; {
		taken := min(amount, w.slots[0].tokens)
		amount -= taken
		if w.slots[0].tokens -= taken; w.slots[0].tokens == 0 {
			w.slots = w.slots[1:]
		}
	}
}

// until returns how long the pool needs to reach level, if nothing is spent.
func (p *pool) until(at moment, level int64, limit *rules.Limit) time.Duration {
	if p.Level >= level {
		return 0
	}
	switch limit.Kind {
	case rules.Bucket:
		return p.Until(level, limit.Rate)
	case rules.Quota:
		return time.Duration(p.turnsAt)*time.Second - at.wall
	case rules.Strict:
		// A queue may want more than one window holds: whole periods come first.
		periods := (level - 1) / max(limit.Burst, 1)
		wait := tokens.Micros(tokens.MulDiv(periods, limit.Rate.Micros, 1))
		missing := level - periods*limit.Burst - p.Level
		for i := 0; missing > 0 && p.window != nil && i < len(p.window.slots); i++ {
			if missing -= p.window.slots[i].tokens; missing <= 0 {
				return tokens.Add(wait, p.window.slots[i].until-p.At())
			}
		}
		return wait
	default:
		return 0
	}
}

func (p *pool) clone() pool {
	c := *p
	if p.window != nil {
		c.window = &window{slots: slices.Clone(p.window.slots)}
	}
	return c
}

func (p *pool) state(limit *rules.Limit) protocol.State {
	s := protocol.State{Level: p.Level, Burst: limit.Burst, TurnsAt: p.turnsAt}
	if p.Ceiling() > p.Level {
		s.Progress = p.Progress(limit.Rate)
	}
	if w := p.window; w != nil && len(w.slots) > 0 {
		s.Drains = w.slots[len(w.slots)-1].until - p.At()
	}
	return s
}

// poolOf rebuilds the pool that a record describes, as it is by now. It has
// the record's burst, so the limit that it returns may differ from current.
func poolOf(at moment, record *protocol.Record, current *rules.Limit) (pool, rules.Limit) {
	state, limit := &record.State, *current
	limit.Burst = state.Burst
	p := pool{Bucket: tokens.NewBucket(at.now-record.Age, state.Level)}
	switch limit.Kind {
	case rules.Bucket:
		p.SetProgress(state.Progress, limit.Rate)
	case rules.Quota:
		// The last leader's wall clock may have turned the calendar already.
		end := limit.Calendar.End(time.Unix(0, int64(at.wall)))
		if p.turnsAt = min(state.TurnsAt, limit.Calendar.End(end).Unix()); p.turnsAt == 0 {
			p.turnsAt = end.Unix()
		}
	case rules.Strict:
		if spent := limit.Burst - state.Level; spent > 0 {
			p.window = &window{slots: []slot{{tokens.Add(p.At(), min(state.Drains, tokens.Micros(limit.Rate.Micros))), spent}}}
		}
	default:
	}
	p.advance(at, &limit)
	return p, limit
}

// Slow reports whether a limit takes longer than a lease to refill, so that
// its keys are checkpointed.
func Slow(limit *rules.Limit) bool {
	switch limit.Kind {
	case rules.Bucket:
		return tokens.Refilled(limit.Rate, protocol.Lease) < limit.Burst
	case rules.Strict:
		return tokens.Micros(limit.Rate.Micros) > protocol.Lease
	default:
		return limit.Kind == rules.Quota
	}
}
