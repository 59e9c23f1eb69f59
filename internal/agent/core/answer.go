package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// applyAnswer settles an ask. It needs Core.mu.
func (c *Core) applyAnswer(now time.Duration, answer *protocol.Answer) {
	call := c.stream.asks[answer.ID]
	if call == nil {
		return
	}
	c.lockCall(now, call)
	defer call.unlock()
	if answer.Verdict == protocol.Queued {
		if call.standing && !call.finished {
			call.parts[0].entry.more().queue.readyAt = tokens.Add(call.sentAt, answer.Wait)
		}
		return
	}
	delete(c.stream.asks, answer.ID)
	if !call.standing {
		c.asks.observe(now - call.started)
	}
	var refusedPart *part
	index := 0
	for i := range call.parts {
		p := &call.parts[i]
		if !p.asked {
			continue
		}
		if index < len(answer.States) {
			c.see(now, p.entry, &answer.States[index])
		}
		if index == answer.Part || refusedPart == nil {
			refusedPart = p
		}
		index++
	}
	switch answer.Verdict {
	case protocol.Admitted:
		c.admit(now, call, answer.Outage)
	case protocol.Refused:
		c.refuse(now, call, refusedPart, answer)
	default:
		// A queue would otherwise ask again in a tight loop.
		if answer.Block > 0 || call.standing {
			c.shedUntil.Store(int64(now + min(max(answer.Block, time.Millisecond), protocol.MaxBlock)))
		}
		c.fallBack(now, call)
	}
}

func (c *Core) admit(now time.Duration, call *Call, outage bool) {
	if call.finished {
		// What an outage policy admitted may not have been charged.
		for i := range call.parts {
			if p := &call.parts[i]; p.source == fromLeader && !outage {
				c.giveBack(now, call, p.entry, p.Cost)
			}
		}
		return
	}
	if call.failMiscast(now) {
		return
	}
	first := &call.parts[0]
	if first.entry.permits() {
		first.entry.view.Level += first.Cost // The leader's count includes it, and so will take.
	}
	if call.standing {
		call.release()
		c.standingEnded(now, call, true, outage)
		return
	}
	call.finished = true
	for i := range call.parts {
		p := &call.parts[i]
		p.entry.more().asking--
		if p.source == fromShare {
			p.entry.holding().Pinned -= p.Cost
			c.count(now, p.entry, p.Cost, fromShare)
		} else if p.Cost > 0 {
			c.take(now, p.entry, p.Cost, p.source)
		}
	}
	outcome, about := call.admitted(outage)
	call.deliver(now, outcome, about, true)
}

func (c *Core) refuse(now time.Duration, call *Call, p *part, answer *protocol.Answer) {
	if call.finished {
		return
	}
	call.release()
	d := p.entry.more()
	if h := d.held; len(call.parts) == 1 && !call.standing && p.Cost > 0 && h != nil && h.Reserve.Level >= p.Cost && now >= d.pausedUntil {
		// The share has got tokens since the call asked.
		call.deliver(now, c.carryOut(now, p.entry, p.Cost, plan{source: fromShare}), p, true)
		return
	}
	cost := max(p.Cost, 1)
	d.blockUntil, d.blockCost, d.blockEra = call.sentAt+min(answer.Block, protocol.MaxBlock), cost, c.era.Load()
	d.retryAt = max(tokens.Add(now, max(answer.Wait, 0)), d.blockUntil)
	if call.standing {
		// The queue must not ask again in a tight loop.
		d.blockUntil = max(d.blockUntil, now+min(max(answer.Wait, time.Millisecond), c.every()))
		c.standingEnded(now, call, false, false)
		return
	}
	if p.entry.permits() && p.Cost > 0 {
		c.hold(now, p.entry)
	}
	if d.held != nil && p.Cost > 0 {
		d.held.refusedAt = now
	}
	outcome := p.entry.outcome(cost, plan{source: refused, wait: d.retryAt - now, outage: answer.Outage})
	call.deliver(now, outcome, p, true)
}

// giveBack returns tokens that the leader admitted to a caller who had gone. A
// permit needs nothing: it arrives in the share, unused.
func (c *Core) giveBack(now time.Duration, call *Call, e *entry, tokens int64) {
	if tokens > 0 && !e.permits() {
		c.noteUnused(now, e, tokens, now-call.sentAt)
	}
}

func (c *Core) noteUnused(now time.Duration, e *entry, tokens int64, age time.Duration) {
	accumulate(&e.more().tally.unused, tokens)
	c.hurry(now, e)
	e.since = min(e.since, now-age)
}

// unsent marks a pause that no report has carried yet.
const unsent = ^uint64(0)

// see takes the leader's word on a key. It needs Core.mu.
func (c *Core) see(now time.Duration, e *entry, state *protocol.State) {
	limit := e.policy.limit
	unknown := e.overdraft + e.unconfirmed
	d := e.detail.Load()
	if d != nil {
		// An update's answers come before its levels, whichever is newer.
		if d.viewEra == c.era.Load() && state.Serial < d.viewSerial {
			return
		}
		d.viewEra, d.viewSerial = c.era.Load(), state.Serial
		unknown += d.tally.spent + d.tally.charged - d.tally.refunded
	}
	if e.permits() {
		unknown = 0
	}
	level := state.Level - state.InUse - unknown
	if !e.optimistic() {
		level = max(level, min(state.Level, 0))
	}
	e.view = tokens.NewBucket(now, min(level, limit.Burst))
	e.view.SetProgress(state.Progress, limit.Rate)
	if d == nil && state.Pause == 0 && e.optimistic() {
		return
	}
	d = e.more()
	if state.Term > 0 && !e.optimistic() {
		d.seen, d.seenAt, d.seenSeq = *state, now, c.seq+1
	}
	if until := now + min(state.Pause, protocol.MaxPause); state.Pause > 0 && until > d.pausedUntil {
		c.pause(now, e, until)
	} else if state.Pause == 0 && d.pauseSeq <= c.acked {
		d.pausedUntil = 0
	}
}

// applyLevel takes a level that came without an ask. It needs Core.mu.
func (c *Core) applyLevel(now time.Duration, level *protocol.Level) {
	t := c.book.Load().tables[level.Key.Rule]
	if t == nil {
		return
	}
	e := t.index.Find(level.Key.Name)
	if e != nil {
		e.mu.Lock()
		c.refresh(now, e)
	} else if e = c.lock(now, t, level.Key.Name); e == nil {
		return
	}
	defer e.mu.Unlock()
	e.unconfirmed = max(e.unconfirmed-level.Counted, 0)
	c.see(now, e, &level.State)
	if e.optimistic() {
		c.serveQueue(now, e)
	}
}
