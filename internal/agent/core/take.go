package core

import (
	"math/bits"
	"time"
	"unsafe"

	"github.com/ration-limiter/ration/internal/base/keyed"
)

// This file is how calls spend from a batch. Nothing in it needs a clock, and little a lock.

// TakeOwn is Take's commonest case, in a form that is small enough to inline. If
// it fails, remaining means nothing and Take may yet succeed.
func (f Found) TakeOwn(cost int64, remaining *int64) bool {
	if f.entry == nil || cost <= 0 {
		return false
	}
	old := f.entry.front.own.Load()
	left := int64(old&maxInWord) - cost
	*remaining = f.entry.front.beyond.Load() + left
	return left >= 0 && old < tooManyCalls && f.entry.front.own.CompareAndSwap(old, old+oneCall-uint64(cost))
}

// Stocked reports whether Take may succeed where TakeOwn has not: the batch is
// in lanes, or has the tokens after all.
func (f Found) Stocked() bool {
	if f.entry == nil {
		return false
	}
	own := f.entry.front.own.Load()
	return own == lanesMark || own&maxInWord > 0
}

// Take admits a call from a busy key's batch, if it can. It returns what then
// remains, and false if the call needs Decide. A cost of zero only looks.
func (f Found) Take(cost int64) (remaining int64, ok bool) {
	if f.entry == nil || cost < 0 {
		return 0, false
	}
	return f.entry.takeFrom(f.entry.word(), cost)
}

// Retake is Take after TakeOwn has failed, most likely by colliding with another caller.
func (f Found) Retake(cost int64) (remaining int64, ok bool) {
	remaining, ok = f.Take(cost)
	if ok && cost > 0 && f.entry.front.own.Load() != lanesMark {
		f.entry.batch().collisions.Add(1)
	}
	return remaining, ok
}

func (e *entry) takeFrom(w *word, cost int64) (remaining int64, ok bool) {
	for {
		old := w.Load()
		left, ok := leftAfter(old, cost)
		switch {
		case !ok:
			return 0, false
		case cost == 0:
			return e.front.beyond.Load() + left, left > 0
		case w.CompareAndSwap(old, paid(old, cost)):
			return e.front.beyond.Load() + left, true
		}
		e.batch().collisions.Add(1)
	}
}

// word returns the word that the caller spends from.
func (e *entry) word() *word {
	if e.front.own.Load() != lanesMark {
		return &e.front.own
	}
	return e.lane()
}

// lane tells goroutines apart by where their stacks are, which costs nothing and
// is wrong only at the price of speed.
func (e *entry) lane() *word {
	lanes := e.batch().lanes.Load()
	if lanes == nil {
		return &e.front.own
	}
	const stackBits = 11
	var marker byte
	stack := uint64(uintptr(unsafe.Pointer(&marker))) >> stackBits
	hash := stack * keyed.Golden >> (64 - bits.Len(maxLanes-1))
	return &(*lanes)[hash&uint64(len(*lanes)-1)].word
}

// takeAgain tries the batch that another caller may be issuing. Refreshing the
// entry would take that batch back, and send that caller here in turn.
func (r *Request) takeAgain() (remaining int64, ok bool) {
	if r.Verb != Spend || r.Found.entry.batch() == nil {
		return 0, false
	}
	r.Found.entry.mu.Lock()
	defer r.Found.entry.mu.Unlock()
	return r.Found.Take(r.Cost)
}

// Refund puts tokens back into the batch that they came from, if it can.
func (f Found) Refund(amount int64) bool {
	return f.entry != nil && amount > 0 && amount <= maxInWord && f.entry.word().putBack(amount)
}

// Settle is Refund for tokens that were spent no earlier than a time, which only a
// batch that is older can have paid for.
func (f Found) Settle(amount int64, spentAt time.Duration) bool {
	b := f.entry.batch()
	if b == nil {
		return false
	}
	f.entry.mu.Lock()
	defer f.entry.mu.Unlock()
	return b.issuedAt < spentAt && f.Refund(amount)
}

// Taking is a cost to take from a key's batch.
type Taking struct {
	Found
	Cost int64

	word *word
	old  uint64
}

// TakeAll is Take for several keys. It returns the index of the one with the
// least left. It holds each batch's word while it tries the next, so that it can
// leave them all as they were.
func TakeAll(takings []Taking) (least int, remaining int64, ok bool) {
	remaining = Unlimited
	last := len(takings) - 1
	for i := range takings {
		left, held := takings[i].hold(i == last)
		if !held {
			for _, d := range takings[:i] {
				d.word.Store(d.old)
			}
			return 0, 0, false
		}
		if left < remaining {
			least, remaining = i, left
		}
	}
	for _, d := range takings[:last] {
		d.word.Store(paid(d.old, d.Cost))
	}
	return least, remaining, true
}

// hold takes the word if that can pay, and returns what would then remain.
// The last of a call's takings is paid at once.
func (d *Taking) hold(last bool) (remaining int64, ok bool) {
	if d.entry == nil || d.Cost <= 0 {
		return 0, false
	}
	d.word = d.entry.word()
	d.old = d.word.Load()
	next := uint64(heldMark)
	if last {
		next = paid(d.old, d.Cost)
	}
	left, ok := leftAfter(d.old, d.Cost)
	return d.entry.front.beyond.Load() + left, ok && d.word.CompareAndSwap(d.old, next)
}
