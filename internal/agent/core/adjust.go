package core

import (
	"fmt"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// adjust changes a key's count outside a decision. The cost may exceed the burst.
func adjust(now time.Duration, r Request, change func(*entry)) error {
	if err := r.checkCost(); err != nil {
		return err
	}
	r.Cost = 0
	e, err := r.enter(now)
	if e == nil {
		return err
	}
	defer e.mu.Unlock()
	if !e.mayAdjust() {
		return fmt.Errorf("%w: rule %q has no room for more keys and the leader is not taking reports", ration.ErrInvalid, r.Table.name)
	}
	change(e)
	return nil
}

// mayAdjust bounds the adjustments to untracked keys that wait to be sent.
func (e *entry) mayAdjust() bool {
	memory := &e.host().memory
	return !e.is(untracked) || memory.untracked.Load() < memory.maxBacklog
}

// SpentAt returns the time for Refund of a call that began at a time and has just been
// admitted. It is tokens.LongAgo if the call may never be charged, so that its
// refund cannot give back what others have spent.
func (t *Table) SpentAt(key string, began time.Duration, decision *ration.Decision) time.Duration {
	unrepaid := decision.Outage && (t.Rule().OnOutage == rules.Allow || t.index.Find(key) == nil)
	if unrepaid || decision.Remaining == Unlimited {
		return tokens.LongAgo
	}
	return began
}

// Refund gives back tokens that were spent no earlier than spentAt, except as far
// as time has given them back already. With spentAt equal to now it is a plain credit.
func (c *Core) Refund(now time.Duration, t *Table, key string, amount int64, spentAt time.Duration) error {
	if spentAt <= t.own.Load().kindSince {
		return nil
	}
	return adjust(now, Request{Table: t, Key: key, Cost: amount, Verb: Spend}, func(e *entry) {
		e.refund(now, amount, spentAt)
		if e.holding() != nil && !e.hasWaiters() {
			e.issueBatch(now, 1, fromShare)
		}
	})
}

// refund cancels spending that is not reported yet on the spot, and leaves the
// rest to the server.
func (e *entry) refund(now time.Duration, amount int64, spentAt time.Duration) {
	p, age := e.needParts(), max(now-spentAt, 0)
	if e.refillsSteadily() {
		e.view.Refund(amount, age, e.limit().Rate, e.limit().Burst)
	} else {
		e.view.Level = min(e.view.Level+amount, e.limit().Burst)
	}
	if spentAt >= p.unreported.from {
		amount -= e.cancelOverdraft(amount, age)
		amount -= e.cancelSpent(amount, age)
	}
	p.refusal.forget()
	if amount > 0 {
		e.addCharge(now, charge{spentAt, -amount, protocol.Adjustment})
		if !e.holding().hasRate() {
			e.hurry(now) // A key with a rate is reported every interval anyway.
		}
	}
	e.serveWaiters(now)
}

// cancelOverdraft returns how much of an amount it could cancel.
func (e *entry) cancelOverdraft(amount int64, age time.Duration) int64 {
	p := e.needParts()
	optimistic := min(amount, e.overdraft)
	e.overdraft -= optimistic
	inOutage := min(amount-optimistic, p.unreported.charges.total(protocol.Overdraft))
	p.unreported.charges.cancel(protocol.Overdraft, inOutage)
	p.fallback.refund(inOutage, age)
	return optimistic + inOutage
}

// cancelSpent is cancelOverdraft for tokens that the share paid for. Once the share
// has had time to refill, only the server's pool can tell what is left to give back.
func (e *entry) cancelSpent(amount int64, age time.Duration) int64 {
	h := e.holding()
	if h == nil || h.hasRate() && age > 0 {
		return 0
	}
	book, ok := h.book.(*share.Tokens)
	if !ok {
		return 0
	}
	charges := &e.needParts().unreported.charges
	amount = min(amount, charges.total(protocol.FromShare))
	amount -= book.Credit(amount)
	charges.cancel(protocol.FromShare, amount)
	return amount
}

// Charge spends tokens whether or not they are there. What is lacking becomes
// the key's debt.
func (c *Core) Charge(now time.Duration, t *Table, key string, amount int64) error {
	return adjust(now, Request{Table: t, Key: key, Cost: amount, Verb: Spend}, func(e *entry) {
		e.want(now, amount, fromShare)
		covered := e.holding().has(amount)
		e.charge(now, amount)
		if covered && !e.hasWaiters() {
			e.issueBatch(now, amount, fromShare)
		}
	})
}

func (e *entry) charge(now time.Duration, amount int64) {
	if h := e.holding(); h.has(1) {
		paid := min(amount, h.book.Reserve())
		e.take(now, paid, fromShare)
		amount -= paid
	}
	if amount > 0 {
		e.view.Level = max(e.view.Level-amount, -tokens.MaxCount)
		e.needParts().fallback.charge(amount)
		e.needParts().refusal.forget() // Its wait is too short now.
		e.addCharge(now, charge{now, amount, protocol.Adjustment})
		e.hurry(now)
	}
}

// Pause refuses a key on every host for span.
func (c *Core) Pause(now time.Duration, t *Table, key string, span time.Duration) error {
	if span < 0 || span > protocol.MaxPause {
		return fmt.Errorf("%w: a pause of %v is not between 0 and %v", ration.ErrInvalid, span, protocol.MaxPause)
	}
	return adjust(now, Request{Table: t, Key: key, Verb: Look}, func(e *entry) { e.beginPause(now, span) })
}
