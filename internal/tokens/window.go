package tokens

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/rules"
)

// windowSlots bounds a strict limit's memory. Tokens spent within this part of
// a period come back together, with the last of them.
const windowSlots = 1024

// window is the kind of a strict rule: each token comes back one period after it was spent.
type window struct {
	left int64
	now  time.Duration
	// slots lists the spent tokens, oldest first.
	slots []slot
}

type slot struct {
	backAt time.Duration
	amount int64
}

func (w *window) level() int64 { return w.left }

func (w *window) advance(at Moment, _ *rules.Limit) {
	w.now = max(w.now, at.Now)
	for len(w.slots) > 0 && w.slots[0].backAt <= w.now {
		w.left += w.slots[0].amount
		w.slots = w.slots[1:]
	}
}

func (w *window) charge(limit *rules.Limit, amount int64, when time.Duration, floor int64) int64 {
	return w.holdUntil(limit, amount, Add(when, Period(limit.Rate)), floor)
}

func (w *window) holdUntil(limit *rules.Limit, amount int64, backAt time.Duration, floor int64) int64 {
	if backAt <= w.now {
		return 0
	}
	amount, leftOut := takeDownTo(w.left, floor, amount)
	if amount <= 0 {
		return leftOut
	}
	w.left -= amount
	width := max(Period(limit.Rate)/windowSlots, 1)
	i := len(w.slots)
	for i > 0 && w.slots[i-1].backAt/width > backAt/width {
		i--
	}
	if i > 0 && w.slots[i-1].backAt/width == backAt/width {
		same := &w.slots[i-1]
		same.backAt = max(same.backAt, backAt)
		same.amount += amount
	} else {
		w.slots = slices.Insert(w.slots, i, slot{backAt, amount})
	}
	return leftOut
}

// refund forgets the oldest tokens, which is safe whichever were meant.
func (w *window) refund(_ Moment, limit *rules.Limit, amount int64, when time.Duration) {
	if Add(when, Period(limit.Rate)) <= w.now {
		return
	}
	for amount > 0 && len(w.slots) > 0 {
		oldest := &w.slots[0]
		part := min(amount, oldest.amount)
		oldest.amount -= part
		amount -= part
		w.left += part
		if oldest.amount == 0 {
			w.slots = w.slots[1:]
		}
	}
}

func (w *window) untilBack(_ Moment, limit *rules.Limit) time.Duration { return Period(limit.Rate) }

func (w *window) until(_ Moment, limit *rules.Limit, level int64) time.Duration {
	// A queue may want more than one window holds: whole periods come first.
	periods := (level - 1) / max(limit.Burst, 1)
	wait := micros(MulDiv(periods, limit.Rate.Micros, 1))
	missing := level - periods*limit.Burst - w.left
	for i := 0; missing > 0 && i < len(w.slots); i++ {
		missing -= w.slots[i].amount
		if missing <= 0 {
			return Add(wait, w.slots[i].backAt-w.now)
		}
	}
	return wait
}

// edit keeps every token, even beyond a lowered count. A longer period holds them for longer.
func (w *window) edit(at Moment, from, to *rules.Limit) {
	w.left += to.Burst - from.Burst
	for i := range w.slots {
		spentAt := w.slots[i].backAt - min(Period(from.Rate), Forever/2)
		w.slots[i].backAt = Add(spentAt, Period(to.Rate))
	}
	w.advance(at, to)
}

// inherit has all of a snapshot's tokens come back with the last of them.
func (w *window) inherit(at Moment, limit *rules.Limit, past *Past, floor int64) int64 {
	missing := min(past.spent(), past.spent()+past.Since-(limit.Burst-w.left))
	backAt := Add(at.Now-past.Age, min(past.Drains, Period(limit.Rate)))
	return w.holdUntil(limit, max(missing, 0), backAt, floor)
}

func (w *window) describe(_ *rules.Limit, snapshot *Snapshot) {
	if len(w.slots) > 0 {
		snapshot.Drains = w.slots[len(w.slots)-1].backAt - w.now
	}
}

func (w *window) clone(*steady) kind {
	return &window{left: w.left, now: w.now, slots: slices.Clone(w.slots)}
}
