package core

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/base/schedule"
)

const (
	// maxAsks is the most calls that wait to be sent. Beyond it, outage policies apply.
	maxAsks = 1 << 16
	// idleChunk is how many entries are looked at between chances for others to take Core.mu.
	idleChunk = 256
)

// list names one of the agenda's lists of entries.
type list uint8

const (
	// urgent entries are reported at once, routine ones at the next interval,
	// and minor ones at a steady pace.
	urgent list = iota
	routine
	minor
	// active entries are visited every interval.
	active
	lists
)

// agenda is the work that calls leave for the sender and the timer. Its locks are
// taken last, and held only for a moment.
type agenda struct {
	onReport func()
	due      *schedule.Due
	// resting is set while the timer sleeps past the next interval.
	resting atomic.Bool
	// activeWork is set when an active entry may have work at the next interval.
	activeWork atomic.Bool

	mu      sync.Mutex
	asks    []*Call
	cancels []*Call
	closed  bool
	entries [lists][]*entry
	alarms  schedule.Heap[*entry]

	idleMu sync.Mutex
	// Every entry is on the wheel, by when it may be dropped, or among the overdue.
	idle    schedule.Wheel[*entry]
	overdue []*entry
}

// rouse ends the timer's rest.
func (a *agenda) rouse() {
	if !a.activeWork.Load() {
		a.activeWork.Store(true)
	}
	if a.resting.Load() && a.resting.Swap(false) {
		a.due.By(0)
	}
}

// rest reports whether the timer may sleep past the next interval. If so, any new work rouses it.
func (a *agenda) rest() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.resting.Store(true)
	idle := len(a.asks)+len(a.entries[routine])+len(a.entries[minor]) == 0 && !a.activeWork.Load()
	if !idle {
		a.resting.Store(false)
	}
	return idle
}

// addAsk reports false if the call cannot be sent.
func (a *agenda) addAsk(call *Call) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.asks) >= maxAsks || a.closed {
		return false
	}
	a.asks = append(a.asks, call)
	if len(a.asks) == 1 {
		a.onReport()
		a.rouse()
	}
	return true
}

func (a *agenda) refuseAsks() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
}

// putAsksBack has asks sent before all others, on a new stream.
func (a *agenda) putAsksBack(calls []*Call) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.asks = append(calls, a.asks...)
	a.cancels = nil
	a.rouse()
}

func (a *agenda) takeAsks(most int) []*Call {
	a.mu.Lock()
	defer a.mu.Unlock()
	return fifo.Take(&a.asks, most)
}

// removeAsks takes out the asks that remove returns true for.
func (a *agenda) removeAsks(remove func(*Call) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.asks = slices.DeleteFunc(a.asks, remove)
}

// firstDeadline returns that of the oldest unsent ask that can time out.
func (a *agenda) firstDeadline() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, call := range a.asks {
		if !call.forWaiters {
			return call.deadline
		}
	}
	return math.MaxInt64
}

func (a *agenda) addCancel(call *Call) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cancels = append(a.cancels, call)
	a.onReport()
	a.rouse()
}

func (a *agenda) takeCancels(most int) []*Call {
	a.mu.Lock()
	defer a.mu.Unlock()
	return fifo.Take(&a.cancels, most)
}

// add puts entries on a list.
func (a *agenda) add(to list, entries ...*entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if to == urgent && len(a.entries[to]) == 0 {
		a.onReport()
	}
	a.entries[to] = append(a.entries[to], entries...)
}

func (a *agenda) take(from list, most int) []*entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	return fifo.Take(&a.entries[from], most)
}

// eachActive calls f with each active entry, locked, and keeps those for which
// it returns true. It needs Core.mu.
func (a *agenda) eachActive(now time.Duration, f func(*entry) bool) {
	kept := slices.DeleteFunc(a.take(active, math.MaxInt), func(e *entry) (leaves bool) {
		e.with(now, func() {
			leaves = !f(e)
			if leaves {
				e.unlist(active)
			}
		})
		return leaves
	})
	a.mu.Lock()
	defer a.mu.Unlock()
	a.entries[active] = append(kept, a.entries[active]...)
}

func (a *agenda) addAlarm(at time.Duration, e *entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.alarms.Push(at, e)
	a.due.By(at)
}

// ringing returns an entry whose alarm is due, or nil.
func (a *agenda) ringing(now time.Duration) *entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	if next := a.alarms.Next(); next > now {
		a.due.By(next)
		return nil
	}
	_, e := a.alarms.Pop()
	return e
}

// keep has an entry looked at again after delay, to see whether it can be dropped.
func (a *agenda) keep(now, delay time.Duration, e *entry) {
	a.idleMu.Lock()
	defer a.idleMu.Unlock()
	a.idle.Add(now, delay, e)
}

func (a *agenda) nextIdle() time.Duration {
	a.idleMu.Lock()
	defer a.idleMu.Unlock()
	return a.idle.Next()
}

// takeIdle returns some entries whose time has come. Each must be kept or dropped.
func (a *agenda) takeIdle(now time.Duration) []*entry {
	a.idleMu.Lock()
	defer a.idleMu.Unlock()
	if len(a.overdue) == 0 {
		a.overdue = a.idle.Take(now)
	}
	return fifo.Take(&a.overdue, idleChunk)
}

// everyEntry lists every entry, in a fixed order. It needs Core.mu.
func (a *agenda) everyEntry() []*entry {
	a.idleMu.Lock()
	defer a.idleMu.Unlock()
	all := slices.Clone(a.overdue)
	a.idle.Each(func(e *entry) { all = append(all, e) })
	return all
}
