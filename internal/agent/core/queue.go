package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// queue is a key's waiting callers, in order. One timer and at most one ask
// serve them all.
type queue struct {
	first, last *Call
	length      int
	cost        int64
	ask         *Call
	// readyAt is the soonest that the leader can serve that ask.
	readyAt time.Duration
	alarm   time.Duration

	// busy is how long somebody has waited since from, not counting the stretch
	// that began at busyAt.
	busy, busyAt, from time.Duration
	wasStarved         bool
}

func (q *queue) total() int64 {
	if q == nil {
		return 0
	}
	return q.cost
}

func (q *queue) firstCost() int64 {
	if q.first == nil {
		return 0
	}
	return q.first.parts[0].Cost
}

// starved reports whether callers have lately been waiting most of the time.
func (q *queue) starved(now, interval time.Duration) bool {
	if q == nil {
		return false
	}
	if span := now - q.from; span >= interval/2 {
		if q.first != nil {
			q.busy, q.busyAt = q.busy+now-q.busyAt, now
		}
		q.wasStarved, q.busy, q.from = q.busy > span/2, 0, now
	}
	return q.wasStarved
}

func (q *queue) idle(now time.Duration) bool {
	return q.first == nil && q.ask == nil && now-q.busyAt > linger
}

func (q *queue) push(now time.Duration, call *Call) {
	if call.prev = q.last; q.last == nil {
		q.first, q.busyAt = call, now
	} else {
		q.last.next = call
	}
	q.last, q.length, q.cost = call, q.length+1, q.cost+call.parts[0].Cost
}

func (q *queue) remove(now time.Duration, call *Call) {
	if call.prev == nil {
		q.first = call.next
	} else {
		call.prev.next = call.next
	}
	if call.next == nil {
		q.last = call.prev
	} else {
		call.next.prev = call.prev
	}
	call.prev, call.next = nil, nil
	if q.length, q.cost = q.length-1, q.cost-call.parts[0].Cost; q.first == nil {
		q.busy, q.busyAt = q.busy+max(now-q.busyAt, 0), now
	}
}

// Wait queues a request behind the key's other waiters. done gets the outcome,
// perhaps before Wait returns. A
// refusal means that the call was shed: it could not be served by the deadline,
// or the queue is full. The caller must Abandon the call when it stops waiting.
func (c *Core) Wait(now time.Duration, r *Request, deadline time.Duration, done Done) *Call {
	return c.wait(now, r, deadline, false, done)
}

func (c *Core) wait(now time.Duration, r *Request, deadline time.Duration, relayed bool, done Done) *Call {
	e, err := c.enter(now, r)
	if e == nil {
		call, outcome := &Call{finished: true}, Outcome{}
		if err == nil {
			outcome = unlimited(r.Table)
		}
		done(now, call, outcome, err)
		return call
	}
	defer e.mu.Unlock()
	call := newCall(r, e)
	call.done, call.started, call.deadline, call.relayed = done, now, deadline, relayed
	d := e.more()
	if e.meters(relayed) {
		e.want(now, r.Cost)
	}
	if d.queue == nil {
		d.queue = &queue{from: now}
		c.activate(e)
	}
	q := d.queue
	if wait := c.leastWait(now, e, r.Cost); q.first != nil && (q.length >= MaxWaiters || q.cost > protocol.MaxCount || wait > deadline-now) {
		call.release()
		call.deliver(now, c.carryOut(now, e, r.Cost, plan{source: refused, wait: wait}), &call.parts[0], false)
		return call
	}
	call.waiting = true
	if q.push(now, call); q.first == call {
		c.serveQueue(now, e)
	}
	return call
}

// leastWait returns the least time in which a call behind the queue could be served.
func (c *Core) leastWait(now time.Duration, e *entry, cost int64) time.Duration {
	d, limit := e.more(), e.policy.limit
	need := d.queue.total() + cost
	wait := max(d.pausedUntil-now, 0)
	if d.queue.ask != nil {
		wait = max(wait, d.queue.readyAt-now)
	}
	switch h := d.held; {
	case limit.Burst == 0:
		return tokens.Forever
	case limit.Kind == rules.Bucket && h != nil && h.capped && h.Limit.Rate > 0:
		share := tokens.NewBucket(now, h.Reserve.Level)
		return max(wait, share.Until(need, tokens.ShareRefill(h.Limit.Rate)))
	case limit.Kind == rules.Bucket:
		return max(wait, e.view.Until(need, limit.Rate))
	case limit.Kind == rules.Strict:
		periods := tokens.NewBucket(now, 0)
		return max(wait, periods.Until((need-1)/limit.Burst, rules.Rate{Tokens: 1, Micros: limit.Rate.Micros}))
	}
	return wait
}

// serveQueue admits waiters while it can, and arranges to go on when it cannot.
func (c *Core) serveQueue(now time.Duration, e *entry) {
	d := e.detail.Load()
	if d == nil || d.queue == nil {
		return
	}
	q := d.queue
	for q.first != nil {
		call := q.first
		r := &call.parts[0].Request
		err := r.check(e.policy.limit)
		if c.closing.Load() {
			err = ErrClosed
		} else if r.Table.Deleted() {
			err = ErrUnknownRule
		}
		if err != nil {
			q.remove(now, call)
			call.release()
			call.done(now, call, Outcome{}, err)
			continue
		}
		// Tokens count when the leader admits them, so they may go only to a call
		// that had begun by then.
		if q.ask != nil && (call.started > q.ask.started || r.Cost != q.ask.parts[0].Cost) {
			c.withdrawAsk(q)
		}
		p := c.plan(now, e, r.Cost, true)
		if p.source == fromLeader && q.ask == nil && !c.askForQueue(now, e, call) {
			p = c.plan(now, e, r.Cost, false)
		}
		// In an outage nobody knows how long the wait is, so nobody is shed.
		late := p.wait > call.deadline-now && !p.outage && !e.permits()
		// A concurrency key beyond the rule's cap has no permits to wait for.
		shed := p.source == refused && (late || e.policy.rule.Shadow || e.is(loose) && e.permits())
		if p.source == fromLeader || p.source == refused && !shed {
			c.wakeQueue(now, e, p.stands)
			return
		}
		c.finishWaiter(now, call, c.carryOut(now, e, r.Cost, p), false)
	}
	if q.ask != nil {
		c.withdrawAsk(q)
	}
}

func (c *Core) withdrawAsk(q *queue) {
	q.ask.release()
	c.agenda.addCancel(q.ask)
	q.ask = nil
}

func (c *Core) finishWaiter(now time.Duration, call *Call, outcome Outcome, asked bool) {
	call.parts[0].entry.more().queue.remove(now, call)
	call.release()
	call.deliver(now, outcome, &call.parts[0], asked)
}

func (c *Core) askForQueue(now time.Duration, e *entry, first *Call) bool {
	ask := newCall(&first.parts[0].Request, e)
	ask.standing, ask.started, ask.deadline = true, now, first.deadline
	if !c.agenda.addAsk(ask) {
		ask.release()
		return false
	}
	q := e.more().queue
	q.ask, q.readyAt = ask, now
	return true
}

// wakeQueue has the queue served again after wait. Each interval's visit does
// that anyway.
func (c *Core) wakeQueue(now time.Duration, e *entry, wait time.Duration) {
	q := e.more().queue
	if at := now + max(wait, time.Microsecond); wait > 0 && wait < 2*c.every() && (q.alarm <= now || at < q.alarm) {
		q.alarm = at
		c.agenda.addAlarm(at, e)
	}
}

// standingEnded takes the result of a queue's ask, which is for its first caller.
func (c *Core) standingEnded(now time.Duration, ask *Call, admitted, outage bool) {
	e := ask.parts[0].entry
	q := e.more().queue
	if q.ask = nil; admitted {
		c.finishWaiter(now, q.first, c.carryOut(now, e, q.firstCost(), plan{source: fromLeader, outage: outage}), true)
	}
	c.serveQueue(now, e)
}
