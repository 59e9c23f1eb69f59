package ledger

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// retryGap spaces the tries of a held ask for several keys, or for a key that is closing.
	retryGap = 2 * time.Millisecond
	// maxQueue is the most asks that wait for one key, or in one shard's retries.
	maxQueue = 1 << 14
	// maxAlarm is the longest that a queue goes unvisited, so that the asks of
	// agents that have gone do not stay in it.
	maxAlarm = time.Minute
)

// heldAsk is an ask that has not been answered yet.
type heldAsk struct {
	protocol.Ask
	link  *session.Link
	until time.Duration // the end of its hold, if it has no patience
	place fifo.Place[heldAsk]
	// retried is set once an ask for several keys has been counted as demand.
	retried bool
}

func (h *heldAsk) cost() int64 { return h.Parts[0].Cost }

// queue is the asks that wait for one key, in order.
type queue struct {
	fifo.Queue[heldAsk]
	alarm time.Duration
}

func (a *account) hasQueue() bool { return a.extra != nil && a.extra.queue.Len() > 0 }

// hasWaiters reports whether patient asks are queued. Nothing overtakes them,
// so that a large cost is not starved by small ones.
func (a *account) hasWaiters() bool { return a.hasQueue() && a.extra.queue.Last().Patience > 0 }

func (a *account) queuedCost() int64 {
	if a.extra == nil {
		return 0
	}
	return a.extra.queue.Cost()
}

func (a *account) firstQueuedCost() int64 {
	if a.extra == nil {
		return 0
	}
	return a.extra.queue.FirstCost()
}

// enqueue puts an ask in line, unless it could not be served in time.
func (a *account) enqueue(at tokens.Moment, ask *heldAsk) bool {
	q, cost := &a.needExtra().queue, ask.cost()
	switch {
	case q.Len() >= maxQueue || q.Cost() > tokens.MaxCount || cost > a.limit().Burst:
		return false
	case ask.Patience == 0 && a.hasWaiters():
		return false
	case ask.Patience > 0 && a.untilPayable(at, q.Cost()+cost) > ask.Patience:
		return false
	}
	held := new(*ask)
	q.Push(&held.place, held, cost)
	return true
}

// tellQueued lets an agent shed those who would wait behind its ask in vain.
func (l *Ledger) tellQueued(at tokens.Moment, a *account, ask *heldAsk) {
	if !a.hasWaiters() {
		return
	}
	if wait := a.untilPayable(at, a.queuedCost()); wait > l.Interval() {
		ask.link.Answer(protocol.Answer{ID: ask.ID, Verdict: protocol.Queued, Wait: wait})
	}
}

// serve answers an account's queue, in order, as far as it can.
func (l *Ledger) serve(at tokens.Moment, s *shard, a *account) {
	for a.hasQueue() {
		q := &a.extra.queue
		ask := q.First()
		if ask.link.Ended() {
			q.Remove(&ask.place)
			continue
		}
		prospect := l.weigh(at, a, ask, ask.cost())
		patient := ask.Patience > 0 && ask.cost() <= a.limit().Burst
		if prospect == coming || prospect == lacking && patient {
			wait := l.untilServed(at, a, ask, prospect)
			l.setAlarm(s, a, at.Now+min(max(wait, time.Microsecond), maxAlarm))
			return
		}
		q.Remove(&ask.place)
		l.answerQueued(at, s, a, ask, prospect)
	}
}

func (l *Ledger) answerQueued(at tokens.Moment, s *shard, a *account, ask *heldAsk, prospect prospect) {
	answer := protocol.Answer{ID: ask.ID}
	switch prospect {
	case affordable:
		l.admit(at, s, a, ask.cost(), &answer)
	case unknown:
		l.leaveUndecided(&answer)
	default:
		l.refuse(at, a, ask.cost(), &answer)
		l.addState(at, s, a, &answer)
	}
	l.flag(at.Now, ask.link, &answer)
	ask.link.Answer(answer)
	if prospect == affordable {
		l.followAdmission(at, a, ask.link, ask.cost())
	}
}

// untilServed returns when to look at a queue again, if no report does sooner.
func (l *Ledger) untilServed(at tokens.Moment, a *account, first *heldAsk, why prospect) time.Duration {
	switch {
	case why == coming && a.evidence.collecting():
		return l.recovery.holdUntil - at.Now
	case why == coming && a.aside > 0:
		return retryGap // A confirmation names no key.
	case why == coming && a.soonAffordable(at.Now, first, first.cost()):
		return a.shared.book.Until(first.cost())
	case why == coming && first.Patience == 0:
		return first.until - at.Now
	case a.barred(at.Now) > 0:
		return a.barred(at.Now)
	case a.aside > 0 && a.pool.Level() >= first.cost():
		return l.Interval()
	case a.shared == nil || a.shared.book.Lent() == allocator.Share{} && !a.lendsPermits():
		return a.pool.Until(at, first.cost())
	}
	wait := min(a.shared.book.Until(first.cost()), l.Interval())
	if a.pool.Level() < first.cost() && !a.lendsPermits() {
		wait = min(wait, a.pool.Until(at, first.cost()))
	}
	return wait
}

func (l *Ledger) cancel(at tokens.Moment, s *shard, a *account, link *session.Link, id uint64) {
	if !a.hasQueue() {
		return
	}
	for ask := range a.extra.queue.All() {
		if ask.link == link && ask.ID == id {
			a.extra.queue.Remove(&ask.place)
			link.Answer(protocol.Answer{ID: id})
			l.serve(at, s, a)
			return
		}
	}
}

// retryLater holds an ask for several keys. It cannot stand in several queues
// at once, so it is tried again until its hold ends.
func (l *Ledger) retryLater(at tokens.Moment, s *shard, ask *heldAsk) {
	if len(s.retries) >= maxQueue {
		ask.link.Shed([]protocol.Ask{ask.Ask}, l.Interval())
		return
	}
	held := new(*ask)
	held.Patience, held.retried = 0, true
	s.retries = append(s.retries, held)
	l.due.By(at.Now + retryGap)
}

func (l *Ledger) setAlarm(s *shard, a *account, at time.Duration) {
	if q := &a.extra.queue; q.alarm == 0 || at < q.alarm {
		q.alarm = at
		s.alarms.Push(at, a)
		l.due.By(at)
	}
}

// ringAlarms serves the asks whose time has come.
func (l *Ledger) ringAlarms(at tokens.Moment) {
	for i := range l.shards {
		for _, ask := range l.ring(at, &l.shards[i]) {
			answer := protocol.Answer{ID: ask.ID}
			if !ask.link.Ended() && l.askAll(at, ask, &answer) {
				l.flag(at.Now, ask.link, &answer)
				ask.link.Answer(answer)
			}
		}
	}
}

// ring serves a shard's due queues and returns its asks to try again.
func (l *Ledger) ring(at tokens.Moment, s *shard) (retries []*heldAsk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.alarms.Next() <= at.Now {
		due, a := s.alarms.Pop()
		if a.extra == nil || a.extra.queue.alarm != due {
			continue // An earlier alarm has replaced it, or the account is gone.
		}
		a.extra.queue.alarm = 0
		a.advance(at)
		l.serve(at, s, a)
		s.touch(at, a)
	}
	l.due.By(s.alarms.Next())
	retries, s.retries = s.retries, nil
	return retries
}
