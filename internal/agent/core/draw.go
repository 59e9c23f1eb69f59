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
	var r receipt
	if f.entry == nil {
		remaining, ok = t.drawUncounted(now, key, cost, &r)
	}
	if ok {
		t.counts.admitted.Add(1)
	}
	return remaining, ok
}

func (t *Table) drawUncounted(now time.Duration, key string, cost int64, r *receipt) (remaining int64, ok bool) {
	policy := t.subscription.policy.Load()
	if policy == nil || len(key) > rules.MaxKeyBytes || policy.rule.Match(key).Limit != policy.limit {
		return 0, false
	}
	spent, ok := policy.draw(now, key, cost, r)
	if !ok {
		return 0, false
	}
	return policy.limit.Burst - spent, true
}

// fewChecks is how many checks of one call DrawAll takes.
const fewChecks = 4

// DrawAll is TakeAll for a call of which some keys have no entry. It draws for those, and
// takes the others from their batches. None of the requests may be for a shadow rule.
func DrawAll(now time.Duration, requests []Request) (least int, remaining int64, ok bool) {
	var receipts [fewChecks]receipt
	var room [fewChecks]Taking
	var places [fewChecks]int
	takings := room[:0]
	remaining, ok = Unlimited, len(requests) <= fewChecks
	for i := 0; i < len(requests) && ok; i++ {
		r := &requests[i]
		if r.Found.entry != nil {
			places[len(takings)] = i
			takings = append(takings, Taking{Found: r.Found, Cost: r.Cost})
			continue
		}
		var left int64
		if left, ok = r.Table.drawUncounted(now, r.Key, r.Cost, &receipts[i]); left < remaining {
			least, remaining = i, left
		}
	}
	if ok && len(takings) > 0 {
		var taken int
		var left int64
		if taken, left, ok = TakeAll(takings); left < remaining {
			least, remaining = places[taken], left
		}
	}
	for i := min(len(requests), fewChecks) - 1; i >= 0; i-- {
		r := &requests[i]
		switch {
		case receipts[i].part == nil:
		case ok:
			r.Table.counts.admitted.Add(1)
		case !receipts[i].undo(r.Cost):
			r.Table.with(now, r.Key, func(e *entry) { e.giveDrawBack(now, r.Cost) })
		}
	}
	return least, remaining, ok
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
			p.entry.giveDrawBack(now, p.Cost)
		}
	}
}

// giveDrawBack refunds a draw that it is too late to undo.
func (e *entry) giveDrawBack(now time.Duration, cost int64) {
	e.addCharge(now, charge{now, -cost, protocol.Adjustment})
}

// hearHint lowers the view to a level, or with exact takes that as it is. The server
// then takes this agent to know of it until it has refilled.
func (e *entry) hearHint(now time.Duration, level int64, exact bool) {
	e.flags |= hinted
	if exact || level < e.view.Level {
		e.view = tokens.NewBucket(now, min(max(level, 0), e.limit().Burst))
	}
}
