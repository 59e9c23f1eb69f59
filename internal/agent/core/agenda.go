package core

import (
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/internal/protocol"
)

// maxAsks is the most calls that wait to be sent. Beyond it, outage policies apply.
const maxAsks = 1 << 16

// agenda is the work that calls leave for the sender and the timer. Its lock is
// taken last, and held only for a moment.
type agenda struct {
	onReport, onDue func()
	due             schedule.Due

	mu      sync.Mutex
	asks    []*Call
	cancels []*Call
	urgent  []*entry // to report at once
	bulk    []*entry // to report at the next interval
	trifles []*entry // to report at a steady pace
	active  []*entry // to visit at the next interval
	alarms  schedule.Heap[*entry]
	// resting is set while the timer sleeps past the next interval.
	resting bool
	closed  bool

	idleMu sync.Mutex
	idle   schedule.Wheel[*entry] // every entry, by when it may be dropped
}

func (a *agenda) dueBy(at time.Duration) { a.due.By(at, a.onDue) }

// rouse ends the timer's rest. It needs the lock.
func (a *agenda) rouse() {
	if a.resting {
		a.resting = false
		a.dueBy(0)
	}
}

func (a *agenda) addAsk(call *Call) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.asks) >= maxAsks || a.closed {
		return false
	}
	if a.asks = append(a.asks, call); len(a.asks) == 1 {
		a.onReport()
		a.rouse()
	}
	return true
}

func (a *agenda) addCancel(call *Call) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cancels = append(a.cancels, call)
	a.onReport()
}

func (a *agenda) addUrgent(e *entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.urgent = append(a.urgent, e); len(a.urgent) == 1 {
		a.onReport()
	}
}

// add puts an entry on a list that the next interval sees to.
func (a *agenda) add(list *[]*entry, e *entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	*list = append(*list, e)
	a.rouse()
}

func (a *agenda) addAlarm(at time.Duration, e *entry) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.alarms.Push(at, e)
	a.dueBy(at)
}

// ringing returns an entry whose alarm is due, or nil.
func (a *agenda) ringing(now time.Duration) *entry {
	a.mu.Lock()
	defer a.mu.Unlock()
	if next := a.alarms.Next(); next > now {
		a.dueBy(next)
		return nil
	}
	_, e := a.alarms.Pop()
	return e
}

// rest lets the timer sleep until the next heartbeat, if nothing is waiting.
func (a *agenda) rest() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.resting = len(a.asks)+len(a.bulk)+len(a.trifles)+len(a.active) == 0
	return a.resting
}

func (a *agenda) backlog() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.urgent)
}

func (a *agenda) keep(now, delay time.Duration, e *entry) {
	a.idleMu.Lock()
	defer a.idleMu.Unlock()
	a.idle.Add(now, delay, e)
}

func (a *agenda) dueIdle(now time.Duration) []*entry {
	a.idleMu.Lock()
	defer a.idleMu.Unlock()
	return a.idle.Take(now)
}

// entries lists every entry, in a fixed order.
func (a *agenda) entries() (all []*entry) {
	a.idleMu.Lock()
	defer a.idleMu.Unlock()
	a.idle.Each(func(e *entry) { all = append(all, e) })
	return all
}

// takeFrom removes up to most items from the front of one of the agenda's lists.
func takeFrom[T *Call | *entry](a *agenda, list *[]T, most int) []T {
	a.mu.Lock()
	defer a.mu.Unlock()
	return takeFront(list, most)
}

func takeFront[T *Call | *entry | protocol.Report](list *[]T, most int) []T {
	n := min(len(*list), max(most, 0))
	front := (*list)[:n:n]
	if *list = (*list)[n:]; len(*list) == 0 {
		*list = nil // Let go of the items that were taken.
	}
	return front
}
