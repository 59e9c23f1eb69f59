package ledger

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// answerAsks answers a report's asks, or holds those that must wait.
func (l *Ledger) answerAsks(at tokens.Moment, link *session.Link, asks []protocol.Ask) {
	answers, states := make([]protocol.Answer, 0, len(asks)), make([]protocol.State, len(asks))
	until := at.Now + protocol.MaxHold + link.Member().RoundTrip()
	for i := range asks {
		ask := heldAsk{Ask: asks[i], link: link, until: until}
		answer := protocol.Answer{ID: ask.ID, States: states[i : i : i+1]}
		var answered bool
		if len(ask.Parts) == 1 {
			answered = l.askOne(at, &ask, &answer)
		} else {
			answered = l.askAll(at, &ask, &answer)
		}
		if answered {
			l.flag(at.Now, link, &answer)
			answers = append(answers, answer)
		}
	}
	link.Answer(answers...)
}

// askOne handles an ask for one key. It reports whether answer is to be sent.
func (l *Ledger) askOne(at tokens.Moment, ask *heldAsk, answer *protocol.Answer) (answered bool) {
	part := ask.Parts[0]
	index := l.shardOf(part.Key.Name)
	s := &l.shards[index]
	s.mu.Lock()
	defer s.mu.Unlock()
	a := l.open(at, index, part.Key, withinCap)
	if a == nil {
		l.answerWithoutAccount(part.Key, answer)
		return true
	}
	defer s.touch(at, a)
	a.noteAsk(ask.link, part.Cost)
	switch {
	case part.Cost == 0:
		l.look(at, s, a, answer)
	case a.plain() && a.available() >= part.Cost && l.doubt(at, a, ask.link, part.Cost) == affordable:
		l.admit(at, s, a, part.Cost, answer)
	case a.enqueue(at, ask):
		l.serve(at, s, a)
		l.tellQueued(at, a, ask)
		return false
	default:
		l.refuse(at, a, part.Cost, answer)
		l.addState(at, s, a, answer)
	}
	return true
}

// plain reports whether the pool's level is all there is to know, as for a quiet key.
func (a *account) plain() bool {
	return a.shared == nil && a.extra == nil && !a.lendsPermits() && !a.evidence.collecting()
}

// answerWithoutAccount answers for a key that has no limit, which its agent does not
// know yet, or for a concurrency key beyond the rule's cap.
func (l *Ledger) answerWithoutAccount(key protocol.Key, answer *protocol.Answer) {
	if l.rulebook.Load().limits(key) {
		answer.Verdict, answer.Wait = protocol.Refused, l.Interval()
	} else {
		answer.Verdict = protocol.Admitted
	}
}

// prospect says whether a cost can be admitted.
type prospect uint8

const (
	affordable prospect = iota
	// coming means that the ask should be held for a moment.
	coming
	lacking
	// unknown means that a new leader cannot tell and the rule does not guess.
	unknown
)

// weigh finds out whether an account can pay, recalling tokens or closing the key if that helps.
func (l *Ledger) weigh(at tokens.Moment, a *account, ask *heldAsk, cost int64) prospect {
	if objection := l.doubt(at, a, ask.link, cost); objection != affordable {
		return objection
	}
	if a.evidence.collecting() {
		return l.guess(at, a, cost)
	}
	prospect := l.weighShares(at, a, ask, cost)
	if prospect == lacking && a.aside > 0 {
		return l.weighAllowances(at, a, ask, cost)
	}
	return prospect
}

func (l *Ledger) weighShares(at tokens.Moment, a *account, ask *heldAsk, cost int64) prospect {
	switch {
	case a.paused(at.Now) > 0 || cost > a.limit().Burst:
		return lacking
	case a.available() >= cost:
		return affordable
	case a.shared == nil:
		return lacking
	}
	book, p := a.shared.book, &a.shared.pressure
	mayScan := a.shared.mayRepeat(at.Now, p.scannedAt, scanCost)
	if mayScan {
		p.scannedAt, p.stranded = at.Now, book.Stranded() != allocator.Share{}
		if p.stranded {
			demand, _ := book.Demand()
			p.withinLimit = demand-book.Stranded().Rate+p.demand <= book.Limit().Rate
		}
		a.topUp(at.Now)
	}
	switch {
	case a.available() >= cost:
		return affordable
	case ask.Patience == 0 && at.Now >= ask.until:
		return lacking
	case book.Recalling():
		return coming
	case mayScan && a.recallable(at.Now) >= cost && book.Recall(at.Now, l.Interval(), ask.link, cost):
		return coming
	case a.soonAffordable(at.Now, ask, cost):
		return coming
	}
	return lacking
}

// strandedHold is a third of an ask's hold, and some calls' worth of a key that has shares.
const strandedHold = protocol.MaxHold / 3

// soonAffordable reports whether an ask should wait for the reserve's own refill. While a dead
// holder's share is booked the reserve may have no slack, and would refuse by mere chance a load
// that is within the limit.
func (a *account) soonAffordable(now time.Duration, ask *heldAsk, cost int64) bool {
	book := a.tokenBook()
	if book == nil || ask.Patience > 0 || !a.shared.pressure.withinLimit || !a.shared.pressure.stranded || a.pool.Level() < cost {
		return false
	}
	return book.Until(cost) <= ask.until-now-(protocol.MaxHold-strandedHold)
}

// guess is weigh for a leader that has not heard from every agent. Under the local
// outage policy it decides from what it knows so far.
func (l *Ledger) guess(at tokens.Moment, a *account, cost int64) prospect {
	switch {
	case at.Now < l.recovery.holdUntil:
		return coming
	case a.rule().OnOutage != rules.Local || a.lendsPermits():
		return unknown
	}
	a.topUp(at.Now)
	if a.paused(at.Now) > 0 || a.available() < cost {
		return lacking
	}
	return affordable
}

// admit spends a cost, and adds the key's state to the answer.
func (l *Ledger) admit(at tokens.Moment, s *shard, a *account, cost int64, answer *protocol.Answer) {
	if cost > 0 {
		if a.lendsPermits() {
			a.needBook(at.Now)
		}
		a.spend(at, cost)
		a.spendPart(l.confirmation.part.Load(), cost)
		a.noteChange(at.Now)
		a.tallyAsk(at.Now, cost)
	}
	answer.Verdict = protocol.Admitted
	l.addState(at, s, a, answer)
}

// followAdmission lets the book lend more to an agent whose ask it has paid for.
func (l *Ledger) followAdmission(at tokens.Moment, a *account, link *session.Link, cost int64) {
	if a.shared != nil && cost > 0 && !a.evidence.collecting() {
		a.shared.book.Admitted(at.Now, link, cost, a.hasQueue() || l.confirmation.part.Load() != nil)
	}
}

// look answers whether one token could be spent, without recalling any.
func (l *Ledger) look(at tokens.Moment, s *shard, a *account, answer *protocol.Answer) {
	answer.Verdict = protocol.Admitted
	if a.pool.Level()-a.inUse() < 1 || a.paused(at.Now) > 0 {
		answer.Verdict, answer.Wait = protocol.Refused, l.wait(at, a, 1)
	}
	l.addState(at, s, a, answer)
}

func (l *Ledger) addState(at tokens.Moment, s *shard, a *account, answer *protocol.Answer) {
	answer.Outage = answer.Outage || a.evidence.collecting()
	answer.States = append(answer.States, protocol.State{})
	l.describe(at, s, a, &answer.States[len(answer.States)-1])
}
