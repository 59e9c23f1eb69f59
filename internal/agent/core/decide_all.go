package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/protocol"
)

// DecideAll is Decide for several keys: all are charged, or none. It reorders
// the requests, none of which may be for a shadow rule.
func (c *Core) DecideAll(now time.Duration, requests []Request) (ration.Decision, *Call, error) {
	var room [4]part
	local := Call{parts: room[:0]}
	defer local.unlock()
	var err error
	local.parts, err = enterAll(now, requests, local.parts)
	if err != nil {
		return ration.Decision{}, nil, err
	}
	if len(local.parts) == 0 {
		return unlimitedDecision(requests[0].Table), nil, nil
	}
	decision, about, decided := local.decide(now, true)
	for i := range local.parts {
		p := &local.parts[i]
		p.entry.want(now, p.Cost, p.source)
	}
	if !decided {
		call := &Call{parts: slices.Clone(local.parts)}
		call.keepEntries()
		return ration.Decision{}, call, nil
	}
	for i := 0; i < len(local.parts) && decision.Allowed; i++ {
		p := &local.parts[i]
		p.entry.issueBatch(now, p.Cost, p.source)
	}
	return local.conclude(decision, about, false), nil, nil
}

// enterAll locks the requests' entries, in an order that every call agrees on, and
// appends a part for each. The caller unlocks them, even after an error.
func enterAll(now time.Duration, requests []Request, parts []part) ([]part, error) {
	if len(requests) == 0 || len(requests) > protocol.MaxParts {
		return parts, fmt.Errorf("%w: %d checks is not between 1 and %d", ration.ErrInvalid, len(requests), protocol.MaxParts)
	}
	for i := range requests {
		if err := requests[i].checkCost(); err != nil {
			return parts, err
		}
	}
	order := func(a, b Request) int {
		return cmp.Or(cmp.Compare(a.Table.name, b.Table.name), cmp.Compare(a.Key, b.Key))
	}
	slices.SortFunc(requests, order)
	for i := 0; i < len(requests); i++ {
		r := requests[i]
		for i+1 < len(requests) && order(r, requests[i+1]) == 0 {
			i++
			r.Cost += requests[i].Cost
		}
		e, err := r.enter(now)
		if err != nil {
			return parts, err
		}
		if e != nil {
			parts = append(parts, part{Request: r, entry: e})
		}
	}
	return parts, nil
}

// decide decides a call's parts together: all are charged, or none. If some need
// the server it only plans them, and reports false.
func (call *Call) decide(now time.Duration, mayAsk bool) (decision ration.Decision, about *part, decided bool) {
	var refusal longestRefusal
	var outage, asks bool
	for i := range call.parts {
		p := &call.parts[i]
		planned := p.plan(now, mayAsk)
		refusal.add(p.entry, i, planned)
		p.source, p.receipt = planned.source, planned.receipt
		outage = outage || planned.outage
		asks = asks || planned.source == fromServer
	}
	switch {
	case refusal.refused != nil:
		defer call.undoDraws(now)
		return call.decideRefusal(now, &refusal)
	case asks:
		call.undoDraws(now)
		return ration.Decision{}, nil, false
	}
	for i := range call.parts {
		call.parts[i].pay(now)
	}
	decision, about = call.admitted(outage)
	return decision, about, true
}

func (call *Call) decideRefusal(now time.Duration, refusal *longestRefusal) (_ ration.Decision, about *part, decided bool) {
	refusal.addUnasked(now, call.parts)
	if refusal.needsServer(now) {
		for i := range call.parts {
			if p := &call.parts[i]; p.source == nowhere {
				p.source = fromServer
			}
		}
		return ration.Decision{}, nil, false
	}
	about = &call.parts[refusal.about]
	about.entry.addRefused(now, about.Cost)
	return about.entry.decision(max(about.Cost, 1), refusal.plan), about, true
}

func (p *part) plan(now time.Duration, mayAsk bool) plan {
	if mayAsk {
		return p.entry.planCall(now, p.Cost)
	}
	return p.entry.plan(now, p.Cost, false)
}

// admitted describes an admitted call by the part that has the least left.
func (call *Call) admitted(outage bool) (ration.Decision, *part) {
	about := &call.parts[0]
	for i := range call.parts {
		p := &call.parts[i]
		outage = outage || p.source == fromFallback || p.source == fromPolicy
		if p.entry.remaining() < about.entry.remaining() {
			about = p
		}
	}
	return about.entry.decision(0, plan{source: fromServer, outage: outage}), about
}
