package ledger

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// leaveUndecided has the agent apply the rule's outage policy.
func (l *Ledger) leaveUndecided(answer *protocol.Answer) {
	answer.Verdict, answer.Block = protocol.Undecided, l.Interval()
}

// refuse says when a cost could be admitted, and for how long not to ask for it.
func (l *Ledger) refuse(at tokens.Moment, a *account, cost int64, answer *protocol.Answer) {
	answer.Verdict = protocol.Refused
	answer.Outage = answer.Outage || l.refusesForOthers(at, a, cost)
	answer.Wait = l.wait(at, a, cost)
	answer.Block = l.block(at, a, cost, min(answer.Wait, protocol.MaxBlock))
	a.tally(at.Now, 0, cost)
	if a.shared == nil {
		return
	}
	p := &a.shared.pressure
	first := at.Now-p.refusedAt > l.Interval()
	p.refusedAt = at.Now
	if first {
		l.splitSoon(at, a) // From now on, tokens that idle in shares are calls refused.
	}
}

// refusesForOthers reports whether a refusal may be due to agents that cannot be
// reached, and not to the limit.
func (l *Ledger) refusesForOthers(at tokens.Moment, a *account, cost int64) bool {
	if a.paused(at.Now) > 0 || cost > a.limit().Burst {
		return false
	}
	if _, afterMissing := l.sinceGaveUp(at.Now, a); afterMissing {
		return true
	}
	stranded := a.aside > 0 || a.shared != nil && a.shared.pressure.stranded
	return stranded && a.pool.Level()-a.inUse() >= cost
}

// untilPayable returns the least time in which the pool can pay a cost.
func (a *account) untilPayable(at tokens.Moment, cost int64) time.Duration {
	return max(a.pool.Until(at, cost), a.barred(at.Now))
}

// wait estimates when an account could pay cost, after its queue.
func (l *Ledger) wait(at tokens.Moment, a *account, cost int64) time.Duration {
	if cost > a.limit().Burst {
		return tokens.Forever
	}
	cost += a.queuedCost()
	wait := a.untilPayable(at, cost)
	switch {
	case a.lendsPermits():
		return max(wait, l.Interval())
	case a.aside > 0 && wait == 0:
		return l.Interval() // The tokens are with subscribers that have not answered.
	case a.shared == nil:
		return wait
	case a.shared.book.Limit().Rate > 0:
		// The next split may free what the reserve's own rate cannot bring.
		return max(wait, min(a.shared.book.Until(cost), l.Interval()))
	case wait == 0:
		return l.Interval() // The tokens are with holders that could not be recalled.
	default:
		return wait
	}
}

// block returns how long a refused agent should refuse by itself.
func (l *Ledger) block(at tokens.Moment, a *account, cost int64, wait time.Duration) time.Duration {
	lent := a.shared != nil && a.shared.book.Lent() != allocator.Share{}
	steady := tokens.SteadyRate(a.limit()) > 0
	switch {
	case lent && steady && !a.evidence.collecting():
		// Once the key has gained the cost, a recall could fetch it.
		gained := max(a.untilPayable(at, cost), tokens.TimeFor(a.limit().Rate, cost))
		return min(wait, gained, l.Interval())
	case lent || a.hasQueue() || a.evidence.collecting():
		return min(wait, l.Interval()) // Others may give tokens up.
	case steady && wait < protocol.MaxBlock:
		return a.needExtra().turns.take(at.Now, wait, cost, a.limit())
	default:
		return wait
	}
}

const (
	// Two agents try for each token, in case one of them has no call just then.
	triesPerToken = 2
	// The first few refused agents need not take turns at all.
	freeTurns = 3
)

// turns spreads refused agents over the tokens to come, so that asks follow the
// key's rate and not a flood.
type turns struct {
	// next is the first time that has not been given out.
	next time.Duration
}

// take returns how long an agent should wait for its turn, which is at least wait.
func (t *turns) take(now, wait time.Duration, cost int64, limit *rules.Limit) time.Duration {
	perCall := min(tokens.TimeFor(limit.Rate, cost), 2*protocol.MaxBlock)
	free := freeTurns * perCall
	// Nobody waits for so long that the bucket could overflow meanwhile.
	toOverflow := min(tokens.TimeFor(limit.Rate, limit.Burst-cost), 2*protocol.MaxBlock)
	latest := min(wait+toOverflow-toOverflow/8, protocol.MaxBlock)

	turn := min(max(t.next-now-free, wait), latest)
	t.next = max(t.next, now+wait)
	t.next = min(t.next, now+turn+free) + perCall/triesPerToken
	return turn
}
