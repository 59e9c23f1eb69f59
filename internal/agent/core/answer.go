package core

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// applyAnswer settles an ask. It needs Core.mu.
func (call *Call) applyAnswer(now time.Duration, session *upstream.Session, answer *protocol.Answer) {
	call.lock(now)
	defer call.unlock()
	refused := call.hearStates(now, session, answer)
	switch {
	case answer.Verdict == protocol.Admitted:
		call.admit(now, answer.Outage, session.ToLeader())
	case answer.Verdict == protocol.Undecided:
		// Waiters would otherwise ask again in a tight loop.
		if answer.Block > 0 || call.forWaiters {
			session.ShedUntil(now + min(max(answer.Block, time.Millisecond), protocol.MaxBlock))
		}
		call.decideWithoutServer(now)
	case call.finished:
	case answer.Verdict == protocol.Refused:
		call.refuse(now, refused, answer)
	case call.forWaiters:
		refused.entry.waiters().readyAt = tokens.Add(call.sentAt, answer.Wait)
	}
}

// hearStates gives each part that was asked for its state. It returns the part
// that the answer names.
func (call *Call) hearStates(now time.Duration, session *upstream.Session, answer *protocol.Answer) (named *part) {
	index := 0
	for i := range call.parts {
		p := &call.parts[i]
		if !p.asked {
			continue
		}
		if index < len(answer.States) {
			p.entry.hear(now, session, &answer.States[index])
			p.entry.needParts().heard.sureAt = now
		}
		if answer.Verdict == protocol.Admitted && p.Cost > 0 {
			p.entry.needParts().unreported.from = now + time.Nanosecond
			if guessed(session, answer) {
				p.entry.addCharge(now, charge{call.sentAt, p.Cost, protocol.Guessed})
			}
		}
		if index == answer.Part || named == nil {
			named = p
		}
		index++
	}
	return named
}

// guessed reports whether an answer's states say nothing that could be handed to the next leader.
func guessed(session *upstream.Session, answer *protocol.Answer) bool {
	return answer.Outage && session.ToLeader() && !slices.ContainsFunc(answer.States, func(s protocol.State) bool { return s.Term > 0 })
}

func (call *Call) admit(now time.Duration, outage, byLeader bool) {
	if call.finished {
		if byLeader || !outage { // What a daemon's outage policy admitted may not have been charged.
			call.giveBack(now)
		}
		return
	}
	if call.failIfVerbUnfit(now) {
		return
	}
	first := &call.parts[0]
	if first.entry.lendsPermits() {
		first.entry.view.Level += first.Cost // The server's count includes it, and so will take.
		first.entry.needHolding(now).toldInUse += first.Cost
	}
	if call.forWaiters {
		call.finish()
		first.entry.admitFirstWaiter(now, outage)
		return
	}
	for i := range call.parts {
		call.parts[i].pay(now)
	}
	call.finish()
	decision, about := call.admitted(outage)
	call.deliver(now, decision, about, true)
}

// giveBack returns tokens that the server admitted to a caller who had gone. A
// permit needs nothing: it arrives in the share, unused.
func (call *Call) giveBack(now time.Duration) {
	for i := range call.parts {
		if p := &call.parts[i]; p.asked && p.Cost > 0 && !p.entry.lendsPermits() {
			p.entry.addCharge(now, charge{call.sentAt, -p.Cost, protocol.Adjustment})
			p.entry.hurry(now)
		}
	}
}

func (call *Call) refuse(now time.Duration, p *part, answer *protocol.Answer) {
	call.finish()
	e, cost := p.entry, max(p.Cost, 1)
	r := &e.needParts().refusal
	*r = refusal{until: call.sentAt + min(answer.Block, protocol.MaxBlock), cost: cost, term: e.server().Terms(), outage: answer.Outage}
	r.retryAt = max(tokens.Add(now, max(answer.Wait, 0)), r.until)
	if call.forWaiters {
		// They must not ask again in a tight loop.
		r.until = max(r.until, now+min(max(answer.Wait, time.Millisecond), e.server().Interval()))
		e.endWaitersAsk(now)
		return
	}
	if p.Cost > 0 {
		e.noteWentWithout(now)
	}
	call.deliver(now, e.decision(cost, plan{source: nowhere, wait: r.retryAt - now, outage: answer.Outage}), p, true)
}
