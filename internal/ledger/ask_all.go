package ledger

import (
	"slices"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// askAll handles an ask for several keys, holding all their locks at once. It
// reports whether answer is to be sent.
func (l *Ledger) askAll(at tokens.Moment, ask *heldAsk, answer *protocol.Answer) (answered bool) {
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
	var room [protocol.MaxParts]*account
	accounts := room[:len(ask.Parts)]
	for i, part := range ask.Parts {
		index := l.shardOf(part.Key.Name)
		a := l.open(at, index, part.Key, withinCap)
		if a == nil {
			continue
		}
		defer l.shards[index].touch(at, a)
		if !a.lendsPermits() { // Permits are asked for one by one.
			accounts[i] = a
		}
	}
	prospect := l.weighAll(at, accounts, ask, answer)
	switch prospect {
	case coming:
		l.retryLater(at, &l.shards[indexes[0]], ask)
		return false
	case unknown:
		l.leaveUndecided(answer)
		return true
	case affordable:
		answer.Verdict = protocol.Admitted
	case lacking:
	}
	for i, a := range accounts {
		switch {
		case a == nil:
			answer.States = append(answer.States, protocol.State{Snapshot: tokens.Snapshot{Level: rules.MaxTokens}})
		case prospect == affordable:
			l.admit(at, &l.shards[a.shard], a, ask.Parts[i].Cost, answer)
			l.followAdmission(at, a, ask.link, ask.Parts[i].Cost)
		default:
			l.addState(at, &l.shards[a.shard], a, answer)
		}
	}
	return true
}

// weighAll returns the worst prospect of an ask's parts. If some are lacking it
// refuses the one with the longest wait, since the call cannot pass before that.
func (l *Ledger) weighAll(at tokens.Moment, accounts []*account, ask *heldAsk, answer *protocol.Answer) prospect {
	worst, refused := affordable, -1
	var refusedCost int64
	for i, a := range accounts {
		if a == nil {
			continue
		}
		cost := max(ask.Parts[i].Cost, 1) // A look needs a token to be there.
		if !ask.retried {
			a.noteAsk(ask.link, cost)
		}
		for j := range i {
			if accounts[j] == a { // Hashed keys may share an account.
				cost += ask.Parts[j].Cost
			}
		}
		prospect := l.weigh(at, a, ask, cost)
		if prospect == affordable && a.hasWaiters() {
			prospect = lacking
		}
		if prospect == lacking && (refused < 0 || l.wait(at, a, cost) > l.wait(at, accounts[refused], refusedCost)) {
			refused, refusedCost = i, cost
		}
		worst = max(worst, prospect)
	}
	if refused < 0 {
		return worst
	}
	answer.Part = refused
	l.refuse(at, accounts[refused], refusedCost, answer)
	return lacking
}
