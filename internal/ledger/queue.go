package ledger

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// maxHold is how long an ask without patience may wait for a recall or for
	// a new leader's agents. It leaves room within an agent's own timeout.
	maxHold = 150 * time.Millisecond
	// retryGap spaces the tries of a held ask for several keys.
	retryGap = 2 * time.Millisecond
	// maxQueue is the most asks that wait for one key, or in one shard's retries.
	maxQueue = 1 << 14
)

// heldAsk is an ask that has not been answered yet.
type heldAsk struct {
	protocol.Ask
	link  *Link
	until time.Duration // the end of its hold, if it has no patience
}

func (h *heldAsk) cost() int64 { return h.Parts[0].Cost }

func (a *account) queue() []*heldAsk {
	if a.extra == nil {
		return nil
	}
	return a.extra.queue
}

// hasWaiters reports whether patient asks are queued. Nothing overtakes them,
// so that a large cost is not starved by small ones.
func (a *account) hasWaiters() bool {
	queue := a.queue()
	return len(queue) > 0 && queue[len(queue)-1].Patience > 0
}

// enqueue puts an ask in line, unless it could not be served in time.
func (l *Ledger) enqueue(at moment, a *account, ask *heldAsk) bool {
	e := a.more()
	switch {
	case len(e.queue) >= maxQueue || ask.cost() > a.limit.Burst || e.queued > protocol.MaxCount:
		return false
	case ask.Patience == 0 && a.hasWaiters():
		return false
	case ask.Patience > 0 && max(a.pool.until(at, e.queued+ask.cost(), a.limit), a.paused(at.now)) > ask.Patience:
		return false
	}
	held := *ask
	e.queue, e.queued = append(e.queue, &held), e.queued+held.cost()
	return true
}

func (e *extra) dequeue(i int) {
	e.queued -= e.queue[i].cost()
	if i == 0 {
		e.queue[0], e.queue = nil, e.queue[1:]
	} else {
		e.queue = slices.Delete(e.queue, i, i+1)
	}
}

// serve answers an account's queue, in order, as far as it can.
func (l *Ledger) serve(at moment, s *shard, a *account) {
	for len(a.queue()) > 0 {
		ask := a.extra.queue[0]
		if ask.link.ended.Load() {
			a.extra.dequeue(0)
			continue
		}
		prospect := l.weigh(at, a, ask, ask.cost())
		if prospect == coming || prospect == lacking && ask.Patience > 0 && ask.cost() <= a.limit.Burst {
			l.setAlarm(s, a, at.now+l.untilServed(at, a, ask, prospect))
			return
		}
		a.extra.dequeue(0)
		answer := protocol.Answer{ID: ask.ID}
		if prospect == affordable {
			l.admit(at, s, a, ask.link, ask.cost(), &answer)
		} else {
			l.turnDown(at, s, a, ask.cost(), prospect, &answer)
		}
		ask.link.Answer(answer)
		if prospect == affordable && a.limit.Kind == rules.Concurrency {
			a.shared.LendPermits(at.now, ask.link, ask.cost())
		}
	}
}

// untilServed returns when to look at a queue again, if no report does sooner.
func (l *Ledger) untilServed(at moment, a *account, head *heldAsk, why prospect) time.Duration {
	var wait time.Duration
	switch p := a.shared; {
	case why == coming && l.recovering.Load():
		wait = l.recovery.holdUntil - at.now
	case why == coming && head.Patience == 0:
		wait = head.until - at.now
	case a.paused(at.now) > 0:
		wait = a.paused(at.now)
	case p == nil || p.Lent() == (allocator.Share{}) && !p.Permits:
		wait = a.pool.until(at, head.cost(), a.limit)
	default:
		wait = min(p.Until(head.cost()), l.Interval())
		if a.pool.Level < head.cost() {
			wait = min(wait, a.pool.until(at, head.cost(), a.limit))
		}
	}
	return min(max(wait, time.Microsecond), time.Minute)
}

func (l *Ledger) cancel(at moment, link *Link, cancel protocol.Cancel) {
	l.withAccount(at, cancel.Key, capped, func(s *shard, a *account) {
		i := slices.IndexFunc(a.queue(), func(ask *heldAsk) bool { return ask.link == link && ask.ID == cancel.ID })
		if i >= 0 {
			a.extra.dequeue(i)
			link.Answer(protocol.Answer{ID: cancel.ID})
			l.serve(at, s, a)
		}
	})
}

// retryLater holds an ask for several keys. It cannot stand in several queues
// at once, so it is tried again until its hold ends.
func (l *Ledger) retryLater(at moment, s *shard, ask *heldAsk) {
	if len(s.retries) >= maxQueue {
		ask.link.Shed([]protocol.Ask{ask.Ask}, l.Interval())
		return
	}
	held := *ask
	held.Patience = 0
	s.retries = append(s.retries, &held)
	l.dueBy(at.now + retryGap)
}

// Due returns when Wake should next be called.
func (l *Ledger) Due() time.Duration { return l.due.At() }

func (l *Ledger) dueBy(at time.Duration) { l.due.By(at, l.onDue) }

// Wake serves the asks whose time has come, and ends a new leader's wait.
func (l *Ledger) Wake(now time.Duration) {
	at := l.moment(now)
	l.due.Set(tokens.Forever)
	l.checkRecovery(at)
	for i := range l.shards {
		for _, ask := range l.ring(at, &l.shards[i]) {
			var answer protocol.Answer
			if !ask.link.ended.Load() && l.askAll(at, ask, &answer) {
				ask.link.Answer(answer)
			}
		}
	}
}

// ring serves a shard's due queues and returns its asks to try again.
func (l *Ledger) ring(at moment, s *shard) (retries []*heldAsk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.alarms.Next() <= at.now {
		if due, a := s.alarms.Pop(); a.extra != nil && a.extra.alarm == due {
			if a.extra.alarm = 0; len(a.queue()) > 0 {
				a.advance(at)
				l.serve(at, s, a)
				s.touch(at, a)
			}
		}
	}
	l.dueBy(s.alarms.Next())
	retries, s.retries = s.retries, nil
	return retries
}

func (l *Ledger) setAlarm(s *shard, a *account, at time.Duration) {
	if e := a.extra; e.alarm == 0 || at < e.alarm {
		e.alarm = at
		s.alarms.Push(at, a)
		l.dueBy(at)
	}
}
