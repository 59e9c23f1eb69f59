package core

import (
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/share"
)

// Done gets a call's decision, once, under the locks of the call's entries. It
// must not block or call back.
type Done func(now time.Duration, call *Call, decision ration.Decision, err error)

// Call is a pending decision: an ask, or a place among waiters. Unless they say
// otherwise, its methods need the locks of its entries.
type Call struct {
	done  Done
	parts []part // in the order of locking
	one   [1]part

	// relayed calls come from another process, which keeps its own counts.
	relayed bool
	// forWaiters marks the ask that waits at the server for a key's first waiter.
	forWaiters bool
	finished   bool
	// about is the entry that a relayed call's decision describes.
	about *entry

	started time.Duration
	// deadline is a waiter's own, or when an ask times out.
	deadline time.Duration
	place    fifo.Place[Call]

	// Guarded by Core.mu.
	id     uint64
	sentAt time.Duration
}

// part is one key of a call.
type part struct {
	Request
	entry *entry
	// source is fromServer if the part is to be asked for.
	source source
	// asked outlasts source, which changes if the call is decided before its answer comes.
	asked bool
	// reason is why the call asked.
	reason reason
	// pinnedIn has set the part's cost aside until the others are known to be admitted.
	pinnedIn share.Book
	receipt  receipt
}

// newCall needs the entry's lock. The entry is kept until the call finishes.
func newCall(r *Request, e *entry) *Call {
	call := &Call{}
	call.one[0] = part{Request: *r, entry: e}
	call.parts = call.one[:]
	call.keepEntries()
	return call
}

// keepEntries makes a call pending, and sets aside what its shares can pay.
func (call *Call) keepEntries() {
	for i := range call.parts {
		p := &call.parts[i]
		p.Key = p.entry.Name() // The caller's own may be part of a large buffer.
		p.entry.needParts().calls++
		if p.source == fromShare {
			p.pinnedIn = p.entry.holding().book
			p.pinnedIn.Pin(p.Cost)
		}
	}
}

// pay spends a part of a call that the server has admitted.
func (p *part) pay(now time.Duration) {
	switch {
	case p.pinnedIn != nil:
		p.pinnedIn.Unpin(p.Cost, 0)
		p.pinnedIn = nil
		p.entry.addSpent(now, charge{now, p.Cost, protocol.FromShare})
	case p.Cost > 0:
		p.entry.take(now, p.Cost, p.source)
	}
}

// finish undoes keepEntries.
func (call *Call) finish() {
	call.finished = true
	for i := range call.parts {
		p := &call.parts[i]
		p.entry.needParts().calls--
		if p.pinnedIn != nil {
			p.entry.holding().returnLater(p.pinnedIn.Unpin(p.Cost, p.Cost))
			p.pinnedIn = nil
		}
	}
}

// Start asks the server for a call that Decide or DecideAll returned. done gets
// the decision within the ask's timeout.
func (c *Core) Start(now time.Duration, call *Call, done Done) {
	call.done, call.started, call.deadline = done, now, now+c.session.AskTimeout()
	call.send(now, &c.host.agenda)
}

// send takes the locks itself.
func (call *Call) send(now time.Duration, agenda *agenda) {
	if !agenda.addAsk(call) {
		call.with(now, func() { call.decideWithoutServer(now) })
		return
	}
	agenda.due.By(call.deadline)
}

// Abandon gives up a call, which then costs nothing. It reports false if done
// has had the decision already.
func (c *Core) Abandon(now time.Duration, call *Call) (abandoned bool) {
	call.with(now, func() {
		abandoned = !call.finished
		if !abandoned {
			return
		}
		call.finish()
		if call.place.Queued() {
			e := call.parts[0].entry
			e.waiters().remove(now, call)
			e.serveWaiters(now)
		}
	})
	return abandoned
}

// DecideNow leaves a call to the outage policies, unless done has had its decision already.
func (c *Core) DecideNow(now time.Duration, call *Call) {
	call.with(now, func() { call.decideWithoutServer(now) })
}

// with calls f with the call's entries locked and up to date.
func (call *Call) with(now time.Duration, f func()) {
	call.lock(now)
	defer call.unlock()
	f()
}

func (call *Call) lock(now time.Duration) {
	for i := range call.parts {
		e := call.parts[i].entry
		e.mu.Lock()
		e.refresh(now)
	}
}

func (call *Call) unlock() {
	for i := range call.parts {
		call.parts[i].entry.mu.Unlock()
	}
}

func (call *Call) deliver(now time.Duration, decision ration.Decision, about *part, asked bool) {
	if call.relayed {
		call.about = about.entry
	} else {
		decision = call.conclude(decision, about, asked)
	}
	call.done(now, call, decision, nil)
}

// conclude counts a decision against each rule that it charged, or the one that refused.
func (call *Call) conclude(decision ration.Decision, about *part, asked bool) ration.Decision {
	for i := range call.parts {
		if p := &call.parts[i]; p != about && decision.Allowed {
			p.conclude(decision, asked)
		}
	}
	return about.conclude(decision, asked)
}

func (call *Call) fail(now time.Duration, err error) {
	call.finish()
	call.done(now, call, ration.Decision{}, err)
}

// failIfVerbUnfit ends a call whose rule has changed to a kind that its verb
// does not suit. It would otherwise take permits that nobody releases.
func (call *Call) failIfVerbUnfit(now time.Duration) bool {
	if call.forWaiters {
		return false // Waiters are checked when they are served.
	}
	for i := range call.parts {
		p := &call.parts[i]
		if err := p.checkVerb(p.entry.limit()); err != nil {
			call.fail(now, err)
			return true
		}
	}
	return false
}

// decideWithoutServer ends an ask that has no answer.
func (call *Call) decideWithoutServer(now time.Duration) {
	e := call.parts[0].entry
	switch {
	case call.finished || call.failIfVerbUnfit(now):
	case call.forWaiters:
		call.finish()
		e.endWaitersAsk(now)
	case e.host().closing.Load():
		call.fail(now, ration.ErrClosed)
	default:
		call.finish()
		decision, about, _ := call.decide(now, false)
		call.deliver(now, decision, about, true)
	}
}
