package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// ask decides a process's ask as a call of the daemon's own: from the host's
// share, from the leader, or by the outage policy.
func (r *Relay) ask(now time.Duration, link *ledger.Link, ask *protocol.Ask) {
	c := r.core
	requests := make([]Request, 0, len(ask.Parts))
	for _, part := range ask.Parts {
		// A rule that is gone or has changed its kind is news to the process.
		if t := c.Table(part.Key.Rule); t != nil {
			verb := Look
			if len(ask.Parts) > 1 && part.Cost > 0 {
				verb = Spend
			}
			requests = append(requests, Request{Table: t, Key: part.Key.Name, Cost: part.Cost, Verb: verb})
		}
	}
	if len(requests) == 0 {
		link.Answer(protocol.Answer{ID: ask.ID, Verdict: protocol.Admitted})
		return
	}
	reply := relayReply{relay: r, link: link, ask: *ask}
	if ask.Patience > 0 && len(ask.Parts) == 1 && ask.Parts[0].Cost > 0 {
		r.remember(link, ask.ID, nil)
		call := c.wait(now, &requests[0], tokens.Add(now, ask.Patience), true, reply.send)
		r.remember(link, ask.ID, call)
		return
	}
	call := &Call{done: reply.send, relayed: true, started: now, deadline: now + relayTimeout}
	call.parts = call.one[:0]
	if !r.decide(now, requests, call) {
		c.send(now, call)
	}
}

// decide answers a call if that needs no leader.
func (r *Relay) decide(now time.Duration, requests []Request, call *Call) bool {
	defer call.unlock()
	if err := r.core.enterAll(now, requests, call); err != nil || len(call.parts) == 0 {
		call.done(now, call, Outcome{Allowed: true}, err)
		return true
	}
	outcome, about, decided := r.core.decideParts(now, call, true)
	if decided {
		call.deliver(now, outcome, about, false)
	} else {
		call.pin()
	}
	return decided
}

// relayReply answers one ask of a process.
type relayReply struct {
	relay *Relay
	link  *ledger.Link
	ask   protocol.Ask
}

// send runs under the locks of the call's entries.
func (r relayReply) send(now time.Duration, call *Call, outcome Outcome, err error) {
	if r.ask.Patience > 0 {
		r.relay.forget(r.link, r.ask.ID)
	}
	answer := protocol.Answer{ID: r.ask.ID, Outage: outcome.Outage}
	switch {
	case err != nil:
		answer.Verdict, answer.Block = protocol.Undecided, time.Millisecond
	case outcome.Allowed:
		answer.Verdict = protocol.Admitted
	default:
		// Another process may free something, and this one would not hear of it.
		answer.Wait, answer.Block = outcome.RetryAfter, min(outcome.RetryAfter, r.relay.core.every())
		answer.Part = max(slices.IndexFunc(r.ask.Parts, func(p protocol.Part) bool { return p.Key == call.about.key() }), 0)
	}
	for _, asked := range r.ask.Parts {
		state := protocol.State{Level: rules.MaxTokens}
		for i := range call.parts {
			if e := call.parts[i].entry; e.key() == asked.Key {
				state = r.relay.state(now, e)
				if until := e.more().blockUntil; e == call.about && until > now {
					answer.Block = min(answer.Block, until-now)
				}
			}
		}
		answer.States = append(answer.States, state)
	}
	r.link.Answer(answer)
	for i := range call.parts {
		p := &call.parts[i]
		h := p.entry.holding()
		if h != nil {
			h.Asked(r.link)
		}
		switch {
		case h == nil || p.Cost == 0 || answer.Verdict != protocol.Admitted:
		case h.Permits:
			h.Pinned -= p.Cost
			h.peak = h.Pinned
			h.LendPermits(now, r.link, p.Cost)
		case p.entry.more().queue.total() == 0:
			h.Restock(r.link)
		}
	}
}

// remember notes a process's queued ask. It is called with nil before the ask
// can be answered, and then with the call, which it ignores if it has been.
func (r *Relay) remember(link *ledger.Link, id uint64, call *Call) {
	r.waitersMu.Lock()
	defer r.waitersMu.Unlock()
	calls := r.waiters[link]
	if _, open := calls[id]; call != nil && !open {
		return
	}
	if calls == nil {
		calls = map[uint64]*Call{}
		r.waiters[link] = calls
	}
	calls[id] = call
}

func (r *Relay) forget(link *ledger.Link, id uint64) *Call {
	r.waitersMu.Lock()
	defer r.waitersMu.Unlock()
	call := r.waiters[link][id]
	if delete(r.waiters[link], id); len(r.waiters[link]) == 0 {
		delete(r.waiters, link)
	}
	return call
}

// orphans takes the waiters of streams that have ended, oldest first.
func (r *Relay) orphans() (calls []*Call) {
	r.waitersMu.Lock()
	defer r.waitersMu.Unlock()
	for link, waiters := range r.waiters {
		if link.Err() == nil {
			continue
		}
		for id, call := range waiters {
			if call != nil {
				calls = append(calls, call)
				delete(waiters, id)
			}
		}
		if len(waiters) == 0 {
			delete(r.waiters, link)
		}
	}
	slices.SortFunc(calls, func(a, b *Call) int { return cmp.Compare(a.started, b.started) })
	return calls
}
