package core

import (
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// MaxWaiters is the longest queue of one key on one host.
const MaxWaiters = 1 << 16

// waiters is a key's waiting callers, in order. One alarm and at most one ask
// serve them all.
type waiters struct {
	fifo.Queue[Call]
	ask *Call
	// readyAt is the soonest that the server can admit that ask.
	readyAt time.Duration
	alarm   time.Duration

	// waited is how long somebody has waited since measuredAt, not counting the
	// stretch that began at changedAt.
	waited, changedAt, measuredAt time.Duration
	wasStarved                    bool
}

func (w *waiters) push(now time.Duration, call *Call) {
	if w.Len() == 0 {
		w.changedAt = now
	}
	w.Push(&call.place, call, call.parts[0].Cost)
}

func (w *waiters) remove(now time.Duration, call *Call) {
	w.Remove(&call.place)
	if w.Len() == 0 {
		w.countWaiting(now)
	}
}

func (w *waiters) countWaiting(now time.Duration) {
	w.waited += max(now-w.changedAt, 0)
	w.changedAt = now
}

// starved reports whether callers have lately been waiting most of the time.
func (w *waiters) starved(now, interval time.Duration) bool {
	if span := now - w.measuredAt; span >= interval/2 {
		if w.Len() > 0 {
			w.countWaiting(now)
		}
		w.wasStarved = w.waited > span/2
		w.waited, w.measuredAt = 0, now
	}
	return w.wasStarved
}

func (w *waiters) idle(now time.Duration) bool {
	return w.Len() == 0 && w.ask == nil && now-w.changedAt > linger
}

func (e *entry) waiters() *waiters {
	if p := e.parts.Load(); p != nil {
		return p.waiters
	}
	return nil
}

func (e *entry) hasWaiters() bool {
	w := e.waiters()
	return w != nil && w.Len() > 0
}

// parked reports whether an active entry only waits for an answer that is far off.
func (e *entry) parked(now time.Duration) bool {
	w, h := e.waiters(), e.holding()
	return w != nil && w.ask != nil && w.readyAt-now > protocol.Heartbeat && !h.hasRate() && !h.has(1) && !h.lends()
}

// Wait queues a request behind the key's other waiters. done gets the decision,
// perhaps before Wait returns. A refusal means that the call was shed: it could
// not be served by the deadline, or the queue is full. The caller must Abandon
// the call when it stops waiting.
func (c *Core) Wait(now time.Duration, r *Request, deadline time.Duration, done Done) *Call {
	e, err := r.enter(now)
	if e == nil {
		call, decision := &Call{finished: true}, ration.Decision{}
		if err == nil {
			decision = unlimitedDecision(r.Table)
		}
		done(now, call, decision, err)
		return call
	}
	defer e.mu.Unlock()
	e.want(now, r.Cost, fromServer)
	call := newCall(r, e)
	call.done, call.started, call.deadline = done, now, deadline
	e.addWaiter(now, call)
	return call
}

func (e *entry) addWaiter(now time.Duration, call *Call) {
	p, cost := e.needParts(), call.parts[0].Cost
	if p.waiters == nil {
		p.waiters = &waiters{measuredAt: now}
		e.enlist(active)
	}
	w := p.waiters
	if w.Len() == 0 {
		w.push(now, call)
		e.serveWaiters(now)
		return
	}
	wait := e.leastWait(now, cost)
	if w.Len() < MaxWaiters && w.Cost() <= tokens.MaxCount && wait <= call.deadline-now {
		w.push(now, call)
		return
	}
	call.finish()
	call.deliver(now, e.carryOut(now, cost, plan{source: nowhere, wait: wait}), &call.parts[0], false)
}

// leastWait returns the least time in which a call behind the waiters could be served.
func (e *entry) leastWait(now time.Duration, cost int64) time.Duration {
	w, h, limit := e.waiters(), e.holding(), e.limit()
	need := w.Cost() + cost
	wait := e.paused(now)
	if w.ask != nil {
		wait = max(wait, w.readyAt-now)
	}
	switch {
	case limit.Burst == 0:
		return tokens.Forever
	case h.hasRate() && h.capped:
		return max(wait, tokens.TimeFor(tokens.ShareRefill(h.book.Limit().Rate), need-h.book.Reserve()))
	case e.refillsSteadily():
		return max(wait, e.view.Until(need, limit.Rate))
	case limit.Kind == rules.Strict:
		periods := (need - 1) / limit.Burst
		return max(wait, tokens.TimeFor(rules.Rate{Tokens: 1, Micros: limit.Rate.Micros}, periods))
	}
	return wait
}

// serveWaiters admits waiters while it can, and arranges to go on when it cannot.
func (e *entry) serveWaiters(now time.Duration) {
	w := e.waiters()
	if w == nil {
		return
	}
	for w.Len() > 0 {
		if !e.serveFirst(now, w) {
			return
		}
	}
	if w.ask != nil {
		e.withdrawAsk(w)
	}
}

// serveFirst reports whether the first waiter is done.
func (e *entry) serveFirst(now time.Duration, w *waiters) bool {
	call, cost := w.First(), w.FirstCost()
	if err := e.checkWaiter(call); err != nil {
		w.remove(now, call)
		call.fail(now, err)
		return true
	}
	// Tokens count when the server admits them, so they may go only to a call
	// that had begun by then.
	if w.ask != nil && (call.started > w.ask.started || cost != w.ask.parts[0].Cost) {
		e.withdrawAsk(w)
	}
	p := e.plan(now, cost, true)
	if p.source == fromServer && w.ask == nil && !e.askForWaiters(now, w) {
		p = e.plan(now, cost, false)
	}
	if p.source == fromServer || p.source == nowhere && !e.sheds(now, call, p) {
		e.setAlarm(now, w, p.stands)
		return false
	}
	e.finishFirstWaiter(now, p, false)
	return true
}

// checkWaiter finds what has made a waiter's call a mistake since it began.
func (e *entry) checkWaiter(call *Call) error {
	switch {
	case e.host().closing.Load():
		return ration.ErrClosed
	case e.table().Deleted():
		return ration.ErrUnknownRule
	}
	return call.parts[0].check(e.limit())
}

// sheds reports whether a waiter that is refused now should stop waiting.
func (e *entry) sheds(now time.Duration, call *Call, p plan) bool {
	switch {
	case e.rule().Shadow:
		return true
	case e.lendsPermits():
		return e.is(untracked) // A key beyond the rule's cap has no permits to wait for.
	default:
		return p.wait > call.deadline-now && !p.outage // In an outage nobody knows how long the wait is.
	}
}

func (e *entry) finishFirstWaiter(now time.Duration, p plan, asked bool) {
	w := e.waiters()
	call := w.First()
	decision := e.carryOut(now, w.FirstCost(), p)
	w.remove(now, call)
	call.finish()
	call.deliver(now, decision, &call.parts[0], asked)
}

// setAlarm has the waiters served again after wait, unless an interval's visit is soon enough.
func (e *entry) setAlarm(now time.Duration, w *waiters, wait time.Duration) {
	if wait <= 0 || wait >= 2*e.server().Interval() {
		return
	}
	if at := now + max(wait, time.Microsecond); w.alarm <= now || at < w.alarm {
		w.alarm = at
		e.host().agenda.addAlarm(at, e)
	}
}

// askForWaiters reports false if the ask cannot be sent.
func (e *entry) askForWaiters(now time.Duration, w *waiters) bool {
	first := w.First()
	ask := newCall(&first.parts[0].Request, e)
	ask.forWaiters, ask.started, ask.deadline = true, now, first.deadline
	if !e.host().agenda.addAsk(ask) {
		ask.finish()
		return false
	}
	w.ask, w.readyAt = ask, now
	return true
}

func (e *entry) withdrawAsk(w *waiters) {
	w.ask.finish()
	e.host().agenda.addCancel(w.ask)
	w.ask = nil
}

// admitFirstWaiter takes the answer that admits the waiters' ask.
func (e *entry) admitFirstWaiter(now time.Duration, outage bool) {
	e.waiters().passOnReason()
	e.finishFirstWaiter(now, plan{source: fromServer, outage: outage}, true)
	e.endWaitersAsk(now)
}

func (e *entry) endWaitersAsk(now time.Duration) {
	e.waiters().ask = nil
	e.host().agenda.rouse()
	e.serveWaiters(now)
}
