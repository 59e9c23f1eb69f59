package ledger

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// An agent has withheldSpan to return. What it held then stays charged.
	withheldSpan = time.Hour
	// withheldBytes is what remembering one key of one agent costs, without its name.
	withheldBytes = 100
)

// withheld is what slow keys were charged when agents' leases ended, in case those
// had spent it. An agent that returns says what it really spent, and the rest goes back.
type withheld struct {
	mu      sync.Mutex
	byAgent map[protocol.AgentID]*writeOff
	memory  allotment
}

// writeOff is what was charged for one agent.
type writeOff struct {
	// from is no later than any of the charges.
	from time.Duration
	// applied is the agent's last report before them.
	applied uint64
	amounts map[protocol.Key]int64
	bytes   int64
}

func (o *writeOff) lapsed(now time.Duration) bool { return now-o.from > withheldSpan }

func (w *withheld) add(m *session.Member, key protocol.Key, amount int64, when time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if amount == 0 || w.memory.full() {
		return
	}
	if w.byAgent == nil {
		w.byAgent = map[protocol.AgentID]*writeOff{}
	}
	off := w.byAgent[m.ID()]
	if off == nil {
		off = &writeOff{from: when, applied: m.Applied(), amounts: map[protocol.Key]int64{}}
		w.byAgent[m.ID()] = off
	}
	if _, known := off.amounts[key]; !known {
		bytes := withheldBytes + int64(len(key.Name))
		off.bytes += bytes
		w.memory.Add(bytes)
	}
	off.from = min(off.from, when)
	off.amounts[key] = tokens.Sum(off.amounts[key], amount)
}

// confirm keeps the tokens charged that an opening shows to be spent, or still held.
func (w *withheld) confirm(r *session.Report, usage *protocol.Usage, term int64) {
	if !r.Link.Opening() {
		return
	}
	var amount int64
	if r.Term == term { // What an earlier term's share paid for is charged afresh.
		amount = usage.Total(protocol.FromShare)
	}
	if !r.Replay {
		amount += usage.Level
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if off := w.byAgent[r.Link.Member().ID()]; off != nil && off.amounts[usage.Key] > 0 {
		off.amounts[usage.Key] = max(off.amounts[usage.Key]-amount, 0)
	}
}

// take forgets an agent, and returns what is left of its write-off, or nil.
func (w *withheld) take(id protocol.AgentID) *writeOff {
	w.mu.Lock()
	defer w.mu.Unlock()
	off := w.byAgent[id]
	if off != nil {
		w.remove(id)
	}
	return off
}

// keepIfBefore leaves an agent's write-off charged for good if it is from before a report.
func (w *withheld) keepIfBefore(id protocol.AgentID, seq uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if off := w.byAgent[id]; off != nil && off.applied < seq {
		w.remove(id)
	}
}

func (w *withheld) remove(id protocol.AgentID) {
	w.memory.Add(-w.byAgent[id].bytes)
	delete(w.byAgent, id)
}

// forgetOld gives up on the agents that have not returned in time.
func (w *withheld) forgetOld(now time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, off := range w.byAgent {
		if off.lapsed(now) {
			w.remove(id)
		}
	}
}

// releaseWithheld follows an agent's opening, which has told of all that it spent from its shares.
func (l *Ledger) releaseWithheld(at tokens.Moment, id protocol.AgentID) {
	off := l.withheld.take(id)
	if off == nil || off.lapsed(at.Now) {
		return
	}
	for _, key := range slices.SortedFunc(maps.Keys(off.amounts), protocol.Key.Compare) {
		l.withAccount(at, key, withinCap, func(s *shard, a *account) {
			unspent := min(off.amounts[key], a.pool.Withheld())
			a.resolve(unspent)
			l.refund(at, a, unspent, off.from)
			a.noteChange(at.Now)
			l.react(at, s, a)
		})
	}
}
