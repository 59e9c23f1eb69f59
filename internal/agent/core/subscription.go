package core

import (
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// subscription is this agent's allowance for one rule. On a daemon, a book lends
// parts of it to the host's processes.
type subscription struct {
	// policy is nil while this process may spend nothing. Otherwise it is that of the keys
	// without an override, as the rule was when the allowance was granted.
	policy atomic.Pointer[policy]
	draws  draws
	lent   allowance.Book

	// The rest is guarded by Core.mu.
	interest interest
	stage    stage
	// size is the host's allowance, and own the part for calls that are decided here.
	size, own int64
	// held is the most that the host can have spent, and not reported.
	held      int64
	confirmer confirmer
	division  division
	loss      loss
	// told is what this stream's server last heard.
	told protocol.Subscription
}

type stage uint8

const (
	unsubscribed stage = iota
	// subscribed is from the first notice on, which may come before the size.
	subscribed
	// leaving waits for the server to end an allowance that the agent has given up.
	leaving
)

// active reports whether there is anything to do, or to tell.
func (s *subscription) active() bool {
	untold := s.told.Callers > 0 || s.told.Serial != s.confirmer.heard
	return s.interest.wanted || s.stage != unsubscribed || s.held > 0 || s.draws.unsent.Load() || untold || !s.lent.Empty()
}

// applyNotice needs Core.mu, like all that follows.
func (t *Table) applyNotice(now time.Duration, notice *protocol.Notice) {
	s := &t.subscription
	if s.stage == unsubscribed {
		s.stage = subscribed
	}
	switch {
	case notice.Change == protocol.Resize && notice.Tokens <= 0:
		t.endAllowance()
	case notice.Change == protocol.Close: // Even a daemon that is leaving must wait for its processes to confirm it.
		t.closeKey(notice.Key.Name)
	case s.stage == leaving:
	case notice.Change == protocol.Resize:
		s.size = min(notice.Tokens, rules.MaxTokens)
		s.held = max(s.held, s.size)
		s.lent.Start(s.size)
	case notice.Change == protocol.Reopen:
		t.hearOfKey(now, notice, true)
		s.draws.setClosed(notice.Key.Name, false)
		s.lent.Reopen(notice.Key.Name, notice.Tokens)
	default:
		t.hearOfKey(now, notice, false)
		s.lent.Hint(notice.Key.Name, notice.Tokens)
	}
	s.confirmer.heard = max(s.confirmer.heard, notice.Serial)
}

func (t *Table) closeKey(name string) {
	s := &t.subscription
	s.draws.setClosed(name, true)
	if t.host.relay.Load() == nil {
		return
	}
	serial, kept := s.lent.Close(name)
	if !kept {
		t.leave() // No server closes so many.
	}
	s.confirmer.passedOn = serial
}

func (t *Table) hearOfKey(now time.Duration, notice *protocol.Notice, exact bool) {
	if t.index.Find(notice.Key.Name) != nil || notice.Tokens < t.Rule().Limit.Burst && t.host.memory.hasRoomForHints() {
		t.with(now, notice.Key.Name, func(e *entry) { e.hearHint(now, notice.Tokens, exact) })
	}
}

// stopSpending has the host spend no more. What it has spent stays held until it is reported.
func (t *Table) stopSpending() {
	s := &t.subscription
	s.size = 0
	t.setOwn(0)
	s.lent.Stop()
}

// leave gives the allowance up.
func (t *Table) leave() {
	if t.subscription.stage == subscribed {
		t.subscription.stage = leaving
		t.stopSpending()
	}
}

// endAllowance follows the server's end of it, or the stream's.
func (t *Table) endAllowance() {
	s := &t.subscription
	t.stopSpending()
	s.stage = unsubscribed
	s.draws.end()
	s.lent.ForgetClosed()
}

func (t *Table) setOwn(size int64) {
	s := &t.subscription
	if size < s.own {
		s.division.ownShrinks++
	}
	switch size {
	case s.own:
		return
	case 0:
		s.policy.Store(nil)
	default:
		s.policy.Store(t.own.Load())
	}
	s.own = size
	s.draws.setSize(size, s.policy.Load())
}

// reviewSubscription returns what the server may be told once all that has been spent by now is reported.
func (t *Table) reviewSubscription(now time.Duration, flushes *flushes) protocol.Subscription {
	s := &t.subscription
	wanted, own := s.interest.follow(now, t.counts.admitted.Load())
	said := protocol.Subscription{Rule: t.name}
	said.Callers, said.Cost = s.lent.Wanted()
	if own || wanted && said.Callers == 0 {
		said.Callers, said.Cost = said.Callers+1, max(said.Cost, s.interest.cost.stated)
	}
	unfit := t.Deleted() || !t.own.Load().allowances || t.host.closing.Load()
	// Should the server have renewed what a dead process held, the daemon could not tell.
	if said.Callers == 0 || unfit || s.lent.Lost() > 0 || s.lent.Booked() > 0 && t.host.memory.drawsOverflow() {
		t.leave()
		said.Callers, said.Cost = 0, 0
	}
	if s.stage == leaving {
		said.Callers, said.Cost = 0, 0
	}
	said.Callers = min(said.Callers, protocol.MaxAgents)
	t.divide(own, flushes)
	said.Serial = s.confirmer.confirmed(&s.lent)
	said.Lost = s.loss.untold(&s.lent, t.host.memory.session)
	said.Held = min(max(s.size, s.own+s.lent.Booked()), rules.MaxTokens)
	return said
}
