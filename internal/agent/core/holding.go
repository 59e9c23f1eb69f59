package core

import (
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// maxHoldings is the most busy keys of one agent. Further ones are treated as quiet.
const maxHoldings = 100_000

// holding is this host's part in a busy key. Its partition's limit is the
// share, its reserve is what local calls spend, and on a daemon its holders
// are the host's processes.
type holding struct {
	ledger.Partition
	// capped is set when asking would bring nothing more.
	capped bool
	// returned tokens have left the share unspent since the last report.
	returned int64
	usedAt   time.Duration
	// refusedAt is when a call last went without.
	refusedAt time.Duration
	// peak is the most permits in use in this second, and lastPeak in the one before.
	peak, lastPeak int64
	peakAt         time.Duration
	idleIssued     int64 // the permits that the batch began with

	spends spends

	// told is the share and demand that the leader last heard.
	told       allocator.Share
	toldDemand int64
}

func (c *Core) hold(now time.Duration, e *entry) *holding {
	d := e.more()
	if d.held == nil {
		d.held = &holding{usedAt: now, refusedAt: now - time.Hour, peakAt: now}
		d.held.Key, d.held.Permits, d.held.Reserve = e.key(), e.permits(), tokens.NewBucket(now, 0)
		c.holdings.Add(1)
		c.activate(e)
	}
	return d.held
}

// applyGrant changes the share. The leader waits to hear of a cut, but news of
// growth can wait for the next report.
func (c *Core) applyGrant(now time.Duration, e *entry, grant *protocol.Grant) {
	h := c.hold(now, e)
	cut := grant.Share.Rate < h.Limit.Rate || grant.Share.Cap < h.Limit.Cap && grant.Tokens == 0 || grant.Share.Cap == 0
	// A capped host does not ask, so the leader must be free to send it more.
	prompt := grant.Capped && (!h.capped || grant.Tokens > grant.Share.Cap/8)
	h.Limit, h.capped = grant.Share, grant.Capped
	h.returned = h.Credit(grant.Tokens)
	if !c.leased(now) || c.closing.Load() {
		c.giveUp(now, e)
	}
	if !cut {
		e.more().blockUntil = 0
	}
	if cut || prompt {
		c.hurry(now, e)
	} else {
		c.note(now, e)
	}
	c.serveQueue(now, e)
	c.splitHolding(now, e)
}

// giveUp returns the whole share.
func (c *Core) giveUp(now time.Duration, e *entry) {
	h := e.holding()
	h.Limit, h.capped = allocator.Share{}, false
	h.returned += h.Credit(0)
	h.Void()
	c.note(now, e)
}

// lapse ends a share whose lease has run out. It returns empty: under the local
// outage policy the host goes on spending what was in it.
func (c *Core) lapse(now time.Duration, e *entry) {
	h := e.holding()
	if h.Limit == (allocator.Share{}) {
		return
	}
	share, tokens := h.Limit, max(h.Reserve.Level, 0)
	c.giveUp(now, e)
	h.returned = 0
	if e.policy.rule.OnOutage == rules.Local {
		c.fallbackOf(now, e).inherit(share, tokens)
	}
}

// demand returns what the host wants of a key, in the unit of Usage.Demand.
func (c *Core) demand(now time.Duration, e *entry) (demand, cost int64) {
	demand, cost = c.ownDemand(now, e)
	if h := e.holding(); h != nil && h.Shared() {
		theirs, theirCost := h.Demand()
		demand, cost = min(demand+theirs, tokens.MaxShareRate), max(cost, theirCost)
	}
	if e.permits() {
		demand = min(demand, e.policy.limit.Burst)
	}
	return demand, cost
}

// ownDemand is the demand of calls that are decided in this process.
func (c *Core) ownDemand(now time.Duration, e *entry) (demand, cost int64) {
	d := e.detail.Load()
	if d == nil || e.optimistic() || e.is(loose) || !ledger.Shareable(e.policy.limit) || c.closing.Load() {
		return 0, 0
	}
	starved := d.queue.starved(now, c.every())
	if e.permits() {
		h := d.held
		if h == nil {
			return 0, 1
		}
		if now-h.peakAt >= time.Second {
			h.peak, h.lastPeak, h.peakAt = h.Pinned, h.peak, now
		}
		if now-h.refusedAt <= 2*c.every() {
			return e.policy.limit.Burst, 1
		}
		return max(h.peak, h.lastPeak, h.Pinned+d.queue.total()), 1
	}
	if d.held == nil && c.holdings.Load() >= maxHoldings {
		return 0, 0
	}
	demand, cost = d.meter.read(now, c.every(), e.policy.limit.Burst)
	if starved {
		// Waiters call only as fast as they are served, which says nothing of
		// what they could use.
		demand, cost = tokens.MaxShareRate, max(cost, d.queue.firstCost())
	}
	return demand, min(cost, rules.MaxTokens)
}

// visit is an active entry's work for one interval. It reports whether the
// entry stays active.
func (c *Core) visit(now time.Duration, e *entry) bool {
	c.serveQueue(now, e)
	d := e.more()
	if d.queue != nil && d.queue.idle(now) {
		d.queue = nil
	}
	demand, _ := c.demand(now, e)
	if demand == 0 && d.held == nil {
		return d.queue != nil
	}
	h := c.hold(now, e)
	if h.Reserve.Level >= h.Limit.Cap-h.Lent().Cap && now-h.refusedAt > c.every() {
		h.capped = false // A full share is not held back, whatever the leader last knew.
	}
	if demand == 0 && h.Limit != (allocator.Share{}) && (now-h.usedAt > protocol.Lease || c.closing.Load()) {
		c.giveUp(now, e)
	}
	c.splitHolding(now, e)
	c.tellProcesses(now, e, now-c.every())
	changed := demand > h.toldDemand+h.toldDemand/4 || demand < h.toldDemand-h.toldDemand/4
	// Processes spend unseen, so silence about a key must not vouch for them.
	if changed || h.Held() != h.told || h.Lent() != (allocator.Share{}) {
		c.note(now, e)
	}
	if !e.is(dirty) && demand == 0 && h.Held() == (allocator.Share{}) && !h.Shared() && d.asking == 0 {
		d.held = nil
		c.holdings.Add(-1)
	}
	return d.held != nil || d.queue != nil
}

// usage takes what an entry has to report.
func (c *Core) usage(now time.Duration, e *entry) protocol.Usage {
	usage := protocol.Usage{Key: e.key(), Overdraft: min(e.overdraft, protocol.MaxCount)}
	if e.is(dirty) {
		usage.Span = max(now-e.since, 0)
	}
	if e.optimistic() {
		e.unconfirmed += usage.Overdraft
	}
	e.overdraft, e.flags = 0, e.flags&^dirty
	d := e.detail.Load()
	if d == nil {
		return usage
	}
	t := &d.tally
	usage.Spent, usage.Unused, usage.Charged, usage.Refunded = t.spent, t.unused, t.charged, t.refunded
	usage.Refused, usage.Holds, usage.HoldTime = t.refused, t.holds, t.holdTime
	*t = tally{}
	if d.pauseSeq == unsent {
		usage.Pause, d.pauseSeq = min(max(d.pausedUntil-now, 0), protocol.MaxPause), c.seq
	}
	if usage.Demand, usage.Cost = c.demand(now, e); usage.Demand > 0 {
		c.hold(now, e)
	}
	if h := d.held; h != nil {
		usage.Held, usage.Returned = h.Held(), min(h.returned, protocol.MaxCount)
		usage.Held.Cap = min(usage.Held.Cap, rules.MaxTokens)
		usage.Level = max(h.Reserve.Ceiling(), 0) + min(h.Exposure(now), protocol.MaxCount/2)
		if !h.Permits {
			usage.Level += h.Pinned
		} else if c.closing.Load() {
			usage.Held = h.Lent() // The program is done with its own permits.
		}
		usage.Spends = h.spends.take(now, e.policy.limit)
		h.told, h.toldDemand, h.returned = usage.Held, usage.Demand, 0
	}
	return usage
}
