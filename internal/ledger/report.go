package ledger

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// handler is the ledger as a session.Handler: what each part of a report does to a key.
type handler struct{ *Ledger }

func (l handler) Receipt(now time.Duration, from *session.Member) session.Receipt {
	receipt := session.Receipt{Interval: l.Interval(), Lease: protocol.Lease, Provisional: l.Recovering(), Durable: l.inProcess}
	receipt.Unconfirmed = !l.vouches(now, from)
	if receipt.Provisional && now < l.recovery.renewFrom {
		receipt.Lease = 0
	}
	return receipt
}

func (l handler) Record(r *session.Report, record *protocol.Record) {
	if !r.Fresh {
		return
	}
	at := l.moment(r.Now)
	matched := l.withAccount(at, record.Key, withinCap, func(_ *shard, a *account) {
		if record.State.Term != l.term && a.takeRecord(at, record) {
			a.noteChange(at.Now)
		}
		// After its opening, only a closing agent sends records. It takes its memory
		// along, so etcd must have them.
		a.unsaved = a.unsaved || !r.Link.Opening() && !r.Replay
	})
	if !matched {
		l.unmatched.keep(r.Now, record, true)
	}
}

func (l handler) Usage(r *session.Report, usage *protocol.Usage, state *protocol.State) bool {
	at, place := l.moment(r.Now), withinCap
	if usage.Holding() && l.Recovering() {
		place = ignoringCap
	}
	return l.withAccount(at, usage.Key, place, func(s *shard, a *account) {
		if r.Fresh {
			l.noteUsage(at, s, a, r, usage)
		}
		a.unsaved = a.unsaved || r.Closing
		l.describe(at, s, a, state)
	})
}

func (l handler) Cancel(r *session.Report, cancel protocol.Cancel) {
	at := l.moment(r.Now)
	l.withAccount(at, cancel.Key, withinCap, func(s *shard, a *account) { l.cancel(at, s, a, r.Link, cancel.ID) })
}

func (l handler) Asks(r *session.Report) { l.answerAsks(l.moment(r.Now), r.Link, r.Asks) }

func (l handler) Forget(now time.Duration, link *session.Link, key protocol.Key, why session.Reason) {
	at := l.moment(now)
	l.withAccount(at, key, withinCap, func(s *shard, a *account) {
		if a.shared == nil {
			return
		}
		if permits, ok := a.shared.book.(*share.Permits); ok && why != session.Reopened {
			l.tickets.keepPermits(now, link, key, permits, why)
		}
		a.shared.book.Forget(now, link, why, func(amount int64, when time.Duration) {
			a.expectWriteOff()
			before := a.pool.Level()
			a.settle(at, protocol.Charge{Tokens: amount, Source: protocol.FromShare}, when)
			a.withhold(at, amount, before)
			if protocol.Slow(a.limit()) {
				l.withheld.add(link.Member(), key, amount, when)
			}
		})
		// An expired agent may have been the only one to remember the key.
		a.unsaved = a.unsaved || why == session.Expired
		l.react(at, s, a)
	})
}

func (l *Ledger) noteUsage(at tokens.Moment, s *shard, a *account, r *session.Report, usage *protocol.Usage) {
	l.withheld.confirm(r, usage, l.term)
	noted := l.noteHolder(at, a, r, usage)
	if usage.Withheld > 0 {
		a.expectWriteOff()
	}
	before := a.pool.Level()
	l.settleCharges(at, a, r, usage, noted.Paid)
	a.withhold(at, usage.Withheld, before)
	l.settleRefunds(at, a, r, usage)
	if usage.Pause > 0 {
		l.pause(at, s, a, usage.Pause)
	}
	if len(usage.Charges) > 0 || usage.Pause > 0 {
		a.noteChange(at.Now)
	}
	a.tally(at.Now, max(usage.Total(protocol.FromShare)-usage.Withheld, 0)+usage.Total(protocol.Overdraft), usage.Refused)
	if noted.Urgent || a.hasQueue() || a.available() < 0 {
		l.react(at, s, a)
	}
}

// noteHolder tells the key's book what an agent holds and wants.
func (l *Ledger) noteHolder(at tokens.Moment, a *account, r *session.Report, usage *protocol.Usage) share.Noted {
	if !a.splittable() || a.shared == nil && a.overgrown() && !a.lendsPermits() {
		usage.Demand = 0
	}
	usage.Standing = min(usage.Standing, l.mayStand(a, r, usage))
	if a.hashed {
		if usage.Held != (allocator.Share{}) && !r.Replay {
			r.Link.Grant(protocol.Grant{Key: usage.Key}) // A hashed bucket has no shares.
		}
		return share.Noted{}
	}
	if a.shared == nil && !usage.Holding() && !usage.Wanting() {
		return share.Noted{}
	}
	noted := a.needBook(at.Now).Note(r, usage, a.evidence.collecting())
	if usage.Refused > 0 && !r.Replay && a.paused(at.Now) == 0 {
		a.shared.pressure.refusedAt = at.Now
	}
	if usage.Holds > 0 && a.limit().TargetLatency > 0 {
		a.followLatency(at.Now, l.Interval(), usage)
	}
	return noted
}

// settleCharges applies what a usage has spent. paid is the most that a share in
// this term's book can have paid for.
func (l *Ledger) settleCharges(at tokens.Moment, a *account, r *session.Report, usage *protocol.Usage, paid int64) {
	for _, charge := range usage.Charges {
		switch {
		case charge.Tokens <= 0 || charge.Source == protocol.Guessed && r.Term == l.term:
			continue
		case charge.Source == protocol.FromShare && a.evidence.collecting():
		case charge.Source == protocol.FromShare:
			unbooked := max(charge.Tokens-paid, 0)
			charge.Tokens -= unbooked
			paid -= charge.Tokens
			l.settleUnbooked(at, a, r, unbooked, r.When(charge))
		case charge.Source == protocol.Overdraft:
			charge.Tokens = a.repayable(charge.Tokens)
			// Other agents may yet report the same stretch, which the same refill must not pay for.
			a.keepUntil(at.Now + min(charge.Age, protocol.Lease))
		}
		a.settle(at, charge, r.When(charge))
	}
}

// settleUnbooked takes tokens that were spent from a share which the book does not have.
func (l *Ledger) settleUnbooked(at tokens.Moment, a *account, r *session.Report, amount int64, when time.Duration) {
	switch {
	case amount == 0:
	case r.Term == l.term:
		a.resolve(amount) // They were withheld when the agent's lease ended.
	case protocol.Slow(a.limit()):
		a.settle(at, protocol.Charge{Tokens: amount, Source: protocol.Overdraft}, when)
	default: // The agent missed the recovery, and allowForMissing has counted them.
	}
}

// settleRefunds follows settleCharges, since a refund may be of one of those.
func (l *Ledger) settleRefunds(at tokens.Moment, a *account, r *session.Report, usage *protocol.Usage) {
	for _, charge := range usage.Charges {
		if charge.Tokens < 0 && r.MayRefund() {
			l.refund(at, a, -charge.Tokens, r.When(charge))
		}
	}
}

// refund takes back tokens that were spent no earlier than when.
func (l *Ledger) refund(at tokens.Moment, a *account, amount int64, when time.Duration) {
	when = max(when, l.recovery.began)
	if a.limit().Kind == rules.Quota {
		when = l.wall.beforeStep(when)
	}
	a.settle(at, protocol.Charge{Tokens: -amount, Source: protocol.Adjustment}, when)
}

// repayable returns how much of an overdraft counts. What the policy allow has
// admitted makes no debt.
func (a *account) repayable(overdraft int64) int64 {
	if rule := a.rule(); rule.OnOutage == rules.Allow && rule.Mode == rules.Exact {
		return min(overdraft, max(a.available()+a.aside, 0))
	}
	return overdraft
}
