package core

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// relayMargin is how much sooner than a process its daemon gives up on an ask, so
// that the process does not think the daemon gone.
const relayMargin = 50 * time.Millisecond

// Asks decides each of a process's asks as a call of the daemon's own: from the
// host's share, from the leader, or by the outage policy.
func (h relayHandler) Asks(r *session.Report) {
	for _, ask := range r.Asks {
		relayed := relayedAsk{relay: h.Relay, link: r.Link, Ask: ask}
		requests := relayed.requests()
		switch {
		case len(requests) == 0:
			r.Link.Answer(protocol.Answer{ID: ask.ID, Verdict: protocol.Admitted})
		case ask.Patience > 0 && len(ask.Parts) == 1 && ask.Parts[0].Cost > 0:
			relayed.wait(r.Now, &requests[0])
		default:
			relayed.decide(r.Now, requests)
		}
	}
}

func (h relayHandler) Cancel(r *session.Report, cancel protocol.Cancel) {
	if call := h.waiting.take(r.Link, cancel.ID); call != nil && h.core.Abandon(r.Now, call) {
		r.Link.Answer(protocol.Answer{ID: cancel.ID})
	}
}

// relayedAsk is one ask of a process.
type relayedAsk struct {
	protocol.Ask
	relay *Relay
	link  *session.Link
}

// requests leaves out rules that are gone, which is news to the process.
func (a relayedAsk) requests() []Request {
	requests := make([]Request, 0, len(a.Parts))
	for _, part := range a.Parts {
		t := a.relay.core.Table(part.Key.Rule)
		if t == nil {
			continue
		}
		verb := Look // It suits tokens and permits alike.
		if len(a.Parts) > 1 && part.Cost > 0 {
			verb = Spend
		}
		requests = append(requests, Request{Table: t, Key: part.Key.Name, Cost: part.Cost, Verb: verb})
	}
	return requests
}

func (a relayedAsk) wait(now time.Duration, request *Request) {
	e, err := request.enter(now)
	if e == nil {
		a.answer(now, &Call{}, ration.Decision{Allowed: true}, err)
		return
	}
	defer e.mu.Unlock()
	e.wantForProcess(now, request.Cost, fromServer)
	call := newCall(request, e)
	call.done, call.relayed = a.answer, true
	call.started, call.deadline = now, tokens.Add(now, a.Patience)
	a.relay.waiting.put(a.link, a.ID, call)
	e.addWaiter(now, call)
}

func (a relayedAsk) decide(now time.Duration, requests []Request) {
	call := &Call{done: a.answer, relayed: true, started: now, deadline: now + a.relay.core.session.AskTimeout() - relayMargin}
	if !call.decideForProcess(now, requests) {
		call.send(now, &a.relay.core.host.agenda)
	}
}

// decideForProcess takes the locks itself, and reports false if the call is pending.
func (call *Call) decideForProcess(now time.Duration, requests []Request) bool {
	defer call.unlock()
	var err error
	call.parts, err = enterAll(now, requests, call.one[:0])
	if err != nil || len(call.parts) == 0 {
		call.done(now, call, ration.Decision{Allowed: true}, err)
		return true
	}
	decision, about, decided := call.decide(now, true)
	for i := range call.parts {
		p := &call.parts[i]
		p.entry.wantForProcess(now, p.Cost, p.source)
	}
	if decided {
		call.deliver(now, decision, about, false)
	} else {
		call.keepEntries()
	}
	return decided
}

// answer is the call's Done.
func (a relayedAsk) answer(now time.Duration, call *Call, decision ration.Decision, err error) {
	if a.Patience > 0 {
		a.relay.waiting.take(a.link, a.ID)
	}
	answer := protocol.Answer{ID: a.ID, Outage: decision.Outage, States: a.states(now, call)}
	switch {
	case err != nil:
		answer.Verdict, answer.Block = protocol.Undecided, time.Millisecond
	case decision.Allowed:
		answer.Verdict = protocol.Admitted
	default:
		a.refuse(now, call.about, decision.RetryAfter, &answer)
	}
	a.link.Answer(answer)
	for i := range call.parts {
		p := &call.parts[i]
		h := p.entry.holding()
		if h == nil {
			continue
		}
		h.book.Asked(a.link)
		if answer.Verdict == protocol.Admitted && p.Cost > 0 {
			h.book.Admitted(now, a.link, p.Cost, p.entry.hasWaiters())
			h.peak.current = h.book.Pinned() // The process reports its own demand for permits.
		}
	}
}

func (a relayedAsk) refuse(now time.Duration, e *entry, wait time.Duration, answer *protocol.Answer) {
	answer.Verdict, answer.Wait = protocol.Refused, wait
	answer.Part = max(slices.IndexFunc(a.Parts, func(p protocol.Part) bool { return p.Key == e.key() }), 0)
	answer.Block = wait
	until := e.needParts().refusal.until
	if until > now {
		answer.Block = min(answer.Block, until-now)
	}
	// Another process may free something, and this one would not hear of it.
	if until <= now || e.holding().hasShare() || e.hasWaiters() || e.lendsPermits() {
		answer.Block = min(answer.Block, e.server().Interval())
	}
}

// states returns the state of each part, in the process's order.
func (a relayedAsk) states(now time.Duration, call *Call) []protocol.State {
	states := make([]protocol.State, len(a.Parts))
	for i, asked := range a.Parts {
		states[i].Level = rules.MaxTokens
		for j := range call.parts {
			if e := call.parts[j].entry; e.key() == asked.Key {
				states[i] = a.relay.state(now, e)
			}
		}
	}
	return states
}

// waitingAsks finds the call that waits for a process's ask. Its zero value is empty.
type waitingAsks struct {
	mu    sync.Mutex
	calls map[*session.Link]map[uint64]*Call
}

func (w *waitingAsks) put(link *session.Link, id uint64, call *Call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.calls == nil {
		w.calls = map[*session.Link]map[uint64]*Call{}
	}
	if w.calls[link] == nil {
		w.calls[link] = map[uint64]*Call{}
	}
	w.calls[link][id] = call
}

func (w *waitingAsks) take(link *session.Link, id uint64) *Call {
	w.mu.Lock()
	defer w.mu.Unlock()
	call := w.calls[link][id]
	delete(w.calls[link], id)
	return call
}

// takeEnded takes the calls of streams that have ended, in a fixed order.
func (w *waitingAsks) takeEnded() (ended []*Call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for link, calls := range w.calls {
		if link.Ended() {
			ended = slices.AppendSeq(ended, maps.Values(calls))
			delete(w.calls, link)
		}
	}
	slices.SortFunc(ended, func(a, b *Call) int {
		return cmp.Or(cmp.Compare(a.started, b.started), cmp.Compare(a.parts[0].Table.name, b.parts[0].Table.name))
	})
	return ended
}
