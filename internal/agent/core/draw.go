package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// This file is how calls spend from an allowance.

// Draw admits a call on a key that has no entry, if the rule's allowance can pay for it. It
// returns what then remains.
func (t *Table) Draw(now time.Duration, f Found, key string, cost int64) (remaining int64, ok bool) {
	policy := t.subscription.policy.Load()
	if policy == nil || f.entry != nil || len(key) > rules.MaxKeyBytes || policy.rule.Match(key).Limit != policy.limit {
		return 0, false
	}
	var r receipt
	spent, ok := policy.draw(now, key, cost, &r)
	if !ok {
		return 0, false
	}
	t.counts.admitted.Add(1)
	return policy.limit.Burst - spent, true
}

// MayDraw reports whether Draw is worth reading the clock for.
func (t *Table) MayDraw() bool { return t.subscription.policy.Load() != nil }

func (p *policy) draw(now time.Duration, key string, cost int64, r *receipt) (spent int64, ok bool) {
	h := p.host
	if cost <= 0 || cost > rules.MaxTokens || !h.server.Leased(now) || h.server.Unconfirmed() || h.memory.drawsFull() {
		return 0, false
	}
	return p.table.subscription.draws.draw(now, p, key, cost, r)
}

// planDraw spends a cost from the allowance, if that can pay. Unlike any other
// plan, it must be carried out or undone.
func (e *entry) planDraw(now time.Duration, cost int64) (p plan, ok bool) {
	if e.policy != e.table().subscription.policy.Load() || e.view.Level < cost {
		return plan{}, false
	}
	_, ok = e.policy.draw(now, e.Name(), cost, &p.receipt)
	p.source = fromAllowance
	return p, ok
}

// undoDraws gives back what a call has drawn, since it is refused or asks anyway.
func (call *Call) undoDraws(now time.Duration) {
	for i := len(call.parts) - 1; i >= 0; i-- {
		p := &call.parts[i]
		if p.source != fromAllowance {
			continue
		}
		p.source = fromServer
		if !p.receipt.undo(p.Cost) {
			p.entry.addCharge(now, charge{now, -p.Cost, protocol.Adjustment})
		}
	}
}

// hearHint lowers the view to a level, or with exact takes that as it is. The server
// then takes this agent to know of it until it has refilled.
func (e *entry) hearHint(now time.Duration, level int64, exact bool) {
	e.flags |= hinted
	if exact || level < e.view.Level {
		e.view = tokens.NewBucket(now, min(max(level, 0), e.limit().Burst))
	}
}
