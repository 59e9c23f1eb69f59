package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// Done gets a call's outcome, once, under the locks of the call's entries. It
// must not block or call back.
type Done func(now time.Duration, call *Call, outcome Outcome, err error)

// Call is a decision that takes time: an ask, or a place in a queue.
type Call struct {
	done  Done
	parts []part // in the order of locking
	one   [1]part

	// relayed calls come from another process, which keeps its own counts.
	relayed bool
	// standing asks belong to a queue, and wait at the leader for its first caller.
	standing bool
	// waiting calls are in a queue.
	waiting bool
	// finished is guarded by the entries' locks.
	finished bool
	// about is the entry that a relayed call's outcome describes.
	about *entry

	started time.Duration
	// deadline is a waiter's own, or when an ask times out.
	deadline   time.Duration
	prev, next *Call

	// Guarded by Core.mu.
	id     uint64
	sentAt time.Duration
}

// part is one key of a call.
type part struct {
	Request
	entry *entry
	// source is fromLeader if the part is asked for. A share's tokens are pinned
	// until the others are known to be admitted.
	source source
	// asked outlasts source, which changes if the call is decided before its answer comes.
	asked bool
}

// newCall needs the entry's lock. The entry is kept until the call finishes.
func newCall(r *Request, e *entry) *Call {
	call := &Call{}
	call.one[0] = part{Request: *r, entry: e}
	call.one[0].Key = e.Name()
	call.parts = call.one[:]
	e.more().asking++
	return call
}

// Start asks the leader for a call that Decide or DecideAll returned. done gets
// the outcome within AskTimeout.
func (c *Core) Start(now time.Duration, call *Call, done Done) {
	call.done, call.started, call.deadline = done, now, now+AskTimeout
	c.send(now, call)
}

func (c *Core) send(now time.Duration, call *Call) {
	c.agenda.dueBy(call.deadline)
	if !c.agenda.addAsk(call) {
		c.lockCall(now, call)
		c.fallBack(now, call)
		call.unlock()
	}
}

func (c *Core) lockCall(now time.Duration, call *Call) {
	for i := range call.parts {
		e := call.parts[i].entry
		e.mu.Lock()
		c.refresh(now, e)
	}
}

func (call *Call) unlock() {
	for i := range call.parts {
		call.parts[i].entry.mu.Unlock()
	}
}

// release ends a locked call, and puts pinned tokens back into their shares.
func (call *Call) release() {
	call.finished = true
	for i := range call.parts {
		p := &call.parts[i]
		p.entry.more().asking--
		if h := p.entry.holding(); p.source == fromShare {
			h.Pinned -= p.Cost
			h.returned += h.Credit(p.Cost)
		}
	}
}

// Abandon gives up a call, which then costs nothing. It reports false if done
// has had the outcome already.
func (c *Core) Abandon(now time.Duration, call *Call) bool {
	c.lockCall(now, call)
	defer call.unlock()
	return c.abandon(now, call)
}

func (c *Core) abandon(now time.Duration, call *Call) bool {
	if call.finished {
		return false
	}
	call.release()
	if e := call.parts[0].entry; call.waiting {
		e.more().queue.remove(now, call)
		c.serveQueue(now, e)
	}
	return true
}

func (call *Call) deliver(now time.Duration, outcome Outcome, about *part, asked bool) {
	if call.relayed {
		call.about = about.entry
	} else {
		outcome = call.conclude(outcome, about, asked)
	}
	call.done(now, call, outcome, nil)
}

// conclude counts a decision against each rule that it charged, or the one that refused.
func (call *Call) conclude(outcome Outcome, about *part, asked bool) Outcome {
	for i := range call.parts {
		if p := &call.parts[i]; p != about && outcome.Allowed {
			p.Table.conclude(outcome, &p.Request, asked)
		}
	}
	return about.Table.conclude(outcome, &about.Request, asked)
}

// failMiscast ends a locked call whose rule has changed to a kind that its verb
// does not suit. It would otherwise take permits that nobody releases.
func (call *Call) failMiscast(now time.Duration) bool {
	for i := 0; i < len(call.parts) && !call.standing; i++ {
		p := &call.parts[i]
		if err := p.checkVerb(p.entry.policy.limit); err != nil {
			call.release()
			call.done(now, call, Outcome{}, err)
			return true
		}
	}
	return false
}

// fallBack decides a locked call without the leader.
func (c *Core) fallBack(now time.Duration, call *Call) {
	if call.finished || call.failMiscast(now) {
		return
	}
	call.release()
	if call.standing {
		c.standingEnded(now, call, false, false)
		return
	}
	if c.closing.Load() {
		call.done(now, call, Outcome{}, ErrClosed)
		return
	}
	outcome, about, _ := c.decideParts(now, call, false)
	call.deliver(now, outcome, about, true)
}

// decideParts decides a locked call's parts together: all are charged, or none.
// If some need the leader it only plans them, and reports false.
func (c *Core) decideParts(now time.Duration, call *Call, mayAsk bool) (Outcome, *part, bool) {
	var outage, asks bool
	for i := range call.parts {
		p := &call.parts[i]
		cost := max(p.Cost, 1)
		var planned plan
		if mayAsk {
			planned = c.planCall(now, p.entry, cost)
		} else {
			planned = c.plan(now, p.entry, cost, false)
		}
		if planned.source == refused {
			c.noteRefused(now, p.entry, p.Cost)
			return p.entry.outcome(cost, planned), p, true
		}
		p.source, outage, asks = planned.source, outage || planned.outage, asks || planned.source == fromLeader
	}
	if asks {
		return Outcome{}, nil, false
	}
	for i := range call.parts {
		if p := &call.parts[i]; p.Cost > 0 {
			c.take(now, p.entry, p.Cost, p.source)
		}
	}
	outcome, about := call.admitted(outage)
	return outcome, about, true
}

// admitted describes an admitted call by the part that has the least left.
func (call *Call) admitted(outage bool) (Outcome, *part) {
	about := &call.parts[0]
	for i := range call.parts {
		p := &call.parts[i]
		outage = outage || p.source == fromFallback || p.source == fromNothing
		if p.entry.remaining() < about.entry.remaining() {
			about = p
		}
	}
	return about.entry.outcome(0, plan{source: fromLeader, outage: outage}), about
}

// DecideAll is Decide for several keys: all are charged, or none. It reorders
// the requests, none of which may be for a shadow rule.
func (c *Core) DecideAll(now time.Duration, requests []Request) (Outcome, *Call, error) {
	var room [4]part
	local := Call{parts: room[:0]}
	defer local.unlock()
	if err := c.enterAll(now, requests, &local); err != nil {
		return Outcome{}, nil, err
	}
	if len(local.parts) == 0 {
		return unlimited(requests[0].Table), nil, nil
	}
	if outcome, about, decided := c.decideParts(now, &local, true); decided {
		for i := 0; i < len(local.parts) && outcome.Allowed; i++ {
			p := &local.parts[i]
			c.issueBatch(now, p.entry, p.Cost, p.source)
		}
		return local.conclude(outcome, about, false), nil, nil
	}
	call := &Call{parts: slices.Clone(local.parts)}
	call.pin()
	return Outcome{}, call, nil
}

// pin keeps a locked call's entries, and sets aside what its shares can pay.
func (call *Call) pin() {
	for i := range call.parts {
		p := &call.parts[i]
		p.Key = p.entry.Name()
		p.entry.more().asking++
		if h := p.entry.holding(); p.source == fromShare {
			h.Reserve.Level -= p.Cost
			h.Pinned += p.Cost
		}
	}
}

// enterAll locks the requests' entries, in an order that every call agrees on.
func (c *Core) enterAll(now time.Duration, requests []Request, call *Call) error {
	if len(requests) == 0 || len(requests) > protocol.MaxParts {
		return fmt.Errorf("%w: %d checks is not between 1 and %d", ErrInvalid, len(requests), protocol.MaxParts)
	}
	order := func(a, b Request) int {
		return cmp.Or(cmp.Compare(a.Table.name, b.Table.name), cmp.Compare(a.Key, b.Key))
	}
	slices.SortFunc(requests, order)
	for i := 0; i < len(requests); i++ {
		r := requests[i]
		for ; i+1 < len(requests) && order(r, requests[i+1]) == 0; i++ {
			if err := cmp.Or(r.check(&noLimit), requests[i+1].check(&noLimit)); err != nil {
				return err
			}
			r.Cost += requests[i+1].Cost
		}
		e, err := c.enter(now, &r)
		if err != nil {
			return err
		}
		if e != nil {
			call.parts = append(call.parts, part{Request: r, entry: e})
		}
	}
	for i := range call.parts {
		if p := &call.parts[i]; p.Cost > 0 && p.entry.meters(call.relayed) {
			p.entry.want(now, p.Cost)
		}
	}
	return nil
}
