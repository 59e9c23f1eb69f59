package ledger

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// answerAsks answers a report's asks, or holds those that must wait.
func (l *Ledger) answerAsks(at moment, link *Link, asks []protocol.Ask) {
	if len(asks) == 0 {
		return
	}
	answers, states := make([]protocol.Answer, 0, len(asks)), make([]protocol.State, len(asks))
	for i, ask := range asks {
		held := heldAsk{Ask: ask, link: link, until: at.now + maxHold}
		answer := protocol.Answer{States: states[i : i : i+1]}
		var done bool
		if len(ask.Parts) == 1 {
			done = l.askOne(at, &held, &answer)
		} else {
			done = l.askAll(at, &held, &answer)
		}
		if done {
			answers = append(answers, answer)
		}
	}
	link.Answer(answers...)
}

// askOne handles an ask for one key. It reports whether answer is to be sent.
func (l *Ledger) askOne(at moment, ask *heldAsk, answer *protocol.Answer) bool {
	part := ask.Parts[0]
	index := l.shardOf(part.Key.Name)
	s := &l.shards[index]
	s.mu.Lock()
	defer s.mu.Unlock()
	answer.ID = ask.ID
	a := l.open(at, index, part.Key, capped)
	if a == nil {
		l.answerUnlimited(part.Key, answer)
		return true
	}
	defer s.touch(at, a)
	a.noteAsk(ask.link, part.Cost)
	if a.shared == nil && a.extra == nil && a.limit.Kind != rules.Concurrency &&
		a.pool.Level >= max(part.Cost, 1) && !l.recovering.Load() {
		l.admit(at, s, a, ask.link, part.Cost, answer) // The usual quiet key.
		return true
	}
	if part.Cost == 0 {
		l.look(at, s, a, answer)
		return true
	}
	if !l.enqueue(at, a, ask) {
		l.refuse(at, s, a, part.Cost, answer)
		return true
	}
	l.serve(at, s, a)
	if !a.hasWaiters() {
		return false
	}
	// The agent can shed those who would wait behind this ask in vain.
	if wait := max(a.pool.until(at, a.extra.queued, a.limit), a.paused(at.now)); wait > l.Interval() {
		ask.link.Answer(protocol.Answer{ID: ask.ID, Verdict: protocol.Queued, Wait: wait})
	}
	return false
}

// askAll handles an ask for several keys, holding all their locks at once.
func (l *Ledger) askAll(at moment, ask *heldAsk, answer *protocol.Answer) bool {
	var order [protocol.MaxParts]int
	indexes := order[:0]
	for _, part := range ask.Parts {
		indexes = append(indexes, l.shardOf(part.Key.Name))
	}
	slices.Sort(indexes)
	for _, index := range slices.Compact(indexes) {
		l.shards[index].mu.Lock()
		defer l.shards[index].mu.Unlock()
	}
	answer.ID = ask.ID
	var accounts [protocol.MaxParts]*account
	for i, part := range ask.Parts {
		index := l.shardOf(part.Key.Name)
		if accounts[i] = l.open(at, index, part.Key, capped); accounts[i] != nil {
			defer l.shards[index].touch(at, accounts[i])
		}
	}
	hold := false
	for i, a := range accounts[:len(ask.Parts)] {
		if a == nil || a.limit.Kind == rules.Concurrency { // Permits are asked for one by one.
			accounts[i] = nil
			continue
		}
		cost := max(ask.Parts[i].Cost, 1) // A look needs a token to be there.
		a.noteAsk(ask.link, cost)
		for j := range i { // Hashed keys may share an account.
			if accounts[j] == a {
				cost += ask.Parts[j].Cost
			}
		}
		verdict := l.weigh(at, a, ask, cost)
		if verdict == affordable && a.hasWaiters() {
			verdict = lacking
		}
		if verdict == coming {
			hold = true
		} else if verdict != affordable {
			l.turnDown(at, &l.shards[a.shard], a, cost, verdict, answer)
			answer.Part, answer.States = i, nil
			return true
		}
	}
	if hold {
		l.retryLater(at, &l.shards[l.shardOf(ask.Parts[0].Key.Name)], ask)
		return false
	}
	answer.Verdict = protocol.Admitted
	for i, part := range ask.Parts {
		if a := accounts[i]; a == nil {
			answer.States = append(answer.States, protocol.State{Level: rules.MaxTokens})
		} else {
			l.admit(at, &l.shards[l.shardOf(part.Key.Name)], a, ask.link, part.Cost, answer)
		}
	}
	return true
}

// answerUnlimited answers for a key that has no account: its agent has older
// rules, or it is a concurrency key beyond the rule's cap.
func (l *Ledger) answerUnlimited(key protocol.Key, answer *protocol.Answer) {
	if rule := l.book.Load().set.Get(key.Rule); rule != nil && rule.Match(key.Name).Limit.Kind != rules.Unlimited {
		answer.Verdict, answer.Wait = protocol.Refused, l.Interval()
		return
	}
	answer.Verdict = protocol.Admitted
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

// weigh finds out whether an account can pay, recalling tokens if that helps.
func (l *Ledger) weigh(at moment, a *account, ask *heldAsk, cost int64) prospect {
	recovering := l.recovering.Load()
	if recovering {
		if at.now < l.recovery.holdUntil {
			return coming
		}
		if a.table.rule.Load().OnOutage != rules.Local || a.limit.Kind == rules.Concurrency {
			return unknown
		}
	}
	if a.paused(at.now) > 0 || cost > a.limit.Burst {
		return lacking
	}
	// Reconciling and recalling look at every holder, so many are looked at seldom.
	p := a.shared
	search := p != nil && a.available() < cost && p.mayScan(at.now)
	if search || recovering {
		a.reconcile(at.now, recovering)
	}
	switch {
	case a.available() >= cost:
		return affordable
	case p == nil || recovering || ask.Patience == 0 && at.now >= ask.until:
		return lacking
	case p.Recalling() || search && a.pool.Level >= cost && p.Recall(at.now, l.Interval(), cost):
		return coming
	}
	return lacking
}

func (a *account) noteAsk(link *Link, cost int64) {
	if p := a.shared; p != nil && !p.Asked(link) {
		p.asked = tokens.Add(p.asked, cost)
	}
}

func (l *Ledger) admit(at moment, s *shard, a *account, link *Link, cost int64, answer *protocol.Answer) {
	if cost > 0 {
		a.charge(cost)
		a.markSpent(at.now)
		l.tally(at, a, cost, 0)
		if a.limit.Kind == rules.Concurrency {
			a.share(at.now).inUse += cost
		}
	}
	answer.Verdict, answer.Outage = protocol.Admitted, l.recovering.Load()
	answer.States = append(answer.States, l.state(at, s, a))
	if a.shared != nil && len(a.queue()) == 0 && !answer.Outage && cost > 0 {
		a.shared.Restock(link)
	}
}

// look answers whether one token could be spent, without recalling any.
func (l *Ledger) look(at moment, s *shard, a *account, answer *protocol.Answer) {
	state := l.state(at, s, a)
	answer.Verdict, answer.Outage, answer.States = protocol.Admitted, l.recovering.Load(), append(answer.States, state)
	if state.Level-state.InUse < 1 || state.Pause > 0 {
		answer.Verdict, answer.Wait = protocol.Refused, l.wait(at, a, 1)
	}
}

func (l *Ledger) turnDown(at moment, s *shard, a *account, cost int64, why prospect, answer *protocol.Answer) {
	if why == unknown {
		answer.Verdict, answer.Block = protocol.Undecided, l.Interval()
	} else {
		l.refuse(at, s, a, cost, answer)
	}
}

func (l *Ledger) refuse(at moment, s *shard, a *account, cost int64, answer *protocol.Answer) {
	answer.Verdict, answer.Outage = protocol.Refused, l.recovering.Load()
	answer.Wait = l.wait(at, a, cost)
	answer.Block = min(answer.Wait, protocol.MaxBlock)
	answer.States = append(answer.States, l.state(at, s, a))
	l.tally(at, a, 0, cost)
	if p := a.shared; p != nil && p.Lent() != (allocator.Share{}) || answer.Outage || len(a.queue()) > 0 {
		answer.Block = min(answer.Block, l.Interval()) // Others may give tokens up.
		if rate := a.limit.Rate; p != nil && a.limit.Kind == rules.Bucket && rate.Tokens > 0 && !answer.Outage {
			// Once the key has gained the cost, a recall could fetch it.
			answer.Block = min(answer.Block, max(a.pool.until(at, cost, a.limit), a.paused(at.now), tokens.Micros(tokens.MulDiv(cost, rate.Micros, rate.Tokens))))
		}
	} else if a.limit.Kind == rules.Bucket {
		answer.Block = min(a.takeTurn(at.now, answer.Block, cost), protocol.MaxBlock)
	}
	if p := a.shared; p != nil {
		first := at.now-p.refusedAt > l.Interval()
		if p.refusedAt = at.now; first && p.SplitDue(at.now) {
			l.split(at, a)
		}
	}
}

// wait estimates when an account could pay cost, after its queue.
func (l *Ledger) wait(at moment, a *account, cost int64) time.Duration {
	if cost > a.limit.Burst {
		return tokens.Forever
	}
	if a.extra != nil {
		cost += a.extra.queued
	}
	wait := max(a.pool.until(at, cost, a.limit), a.paused(at.now))
	if a.limit.Kind == rules.Concurrency {
		return max(wait, l.Interval())
	}
	switch p := a.shared; {
	case p == nil:
	case a.limit.Kind == rules.Bucket:
		wait = max(wait, min(p.Until(cost), l.Interval()))
	default:
		wait = max(wait, time.Millisecond)
	}
	return wait
}

const freeTurns = 3

// takeTurn spreads refused agents over the tokens to come, so that asks follow
// the key's rate and not the flood. It delays nobody for so long that the
// bucket could overflow meanwhile.
func (a *account) takeTurn(now, wait time.Duration, cost int64) time.Duration {
	rate := a.limit.Rate
	if rate.Tokens == 0 || wait >= protocol.MaxBlock {
		return wait
	}
	span := func(amount int64) time.Duration {
		return min(tokens.Micros(tokens.MulDiv(amount, rate.Micros, rate.Tokens)), 2*protocol.MaxBlock)
	}
	e := a.more()
	// Two agents try for each token, and the first few need not take turns at all.
	grace := freeTurns * span(cost)
	turn := min(max(e.turn-now-grace, wait), wait+span(a.limit.Burst-cost)/8*7, protocol.MaxBlock)
	e.turn = min(max(e.turn, now+wait), now+turn+grace) + span(cost)/2
	return turn
}

// countInUse adds up the permits that holders last said were acquired.
func (p *shared) countInUse() {
	p.inUse = 0
	for _, h := range p.holders {
		p.inUse += max(h.booked.Cap-h.level, 0)
	}
}
