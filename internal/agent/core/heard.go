package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// keepForOutage is how long a level is kept once a checkpoint has it. An outage
// policy starts from it.
const keepForOutage = 10 * time.Second

// heard is the leader's last word on a key, which is kept for the next leader.
type heard struct {
	state protocol.State
	at    time.Duration
	// seq is a report that the leader got after it said so.
	seq uint64
	// These describe the newest state, whether or not it may be kept.
	newestSerial uint64
	newestTerm   uint32
	// sureAt is when a leader last spoke of the key, or a daemon answered an ask for it.
	// What else a daemon says may be old.
	sureAt time.Duration
}

func (h *heard) ever() bool { return h.newestTerm != 0 }

// isNews keeps an older state from replacing a newer one: an update's answers come
// before its levels, whichever was first.
func (h *heard) isNews(term uint32, state *protocol.State) bool {
	if h.newestTerm == term && state.Serial < h.newestSerial {
		return false
	}
	h.newestTerm, h.newestSerial = term, state.Serial
	return true
}

// matters returns for how much longer the state must be kept.
func (h *heard) matters(now time.Duration, limit *rules.Limit, session *upstream.Session) time.Duration {
	if h.state.Term <= 0 {
		return 0
	}
	life := max(h.state.Lifetime(limit), h.state.Pause)
	if protocol.Slow(limit) {
		if !session.Durable(h.seq) {
			return linger
		}
		life = min(life, keepForOutage)
	}
	return life - (now - h.at)
}

// onlyHere reports whether the state would be lost with this agent and its leader.
func (h *heard) onlyHere(limit *rules.Limit, session *upstream.Session) bool {
	return h.state.Term > 0 && (!protocol.Slow(limit) || !session.Durable(h.seq))
}

// record returns the state for a report. Its age has no margin for drift, which would
// cost a part of the whole gap's refill: this clock is as good for that as the leader's.
func (h *heard) record(now time.Duration, key protocol.Key, seq uint64) protocol.Record {
	h.seq = seq
	return protocol.Record{Key: key, State: h.state, Age: max(now-h.at, 0)}
}

// hear takes the server's word on a key. It needs Core.mu.
func (e *entry) hear(now time.Duration, session *upstream.Session, state *protocol.State) {
	p := e.parts.Load()
	if p != nil && !p.heard.isNews(session.Terms(), state) {
		return
	}
	e.setView(now, state)
	if p == nil && state.Pause == 0 && e.optimistic() {
		return
	}
	p = e.needParts()
	if session.ToLeader() {
		p.heard.sureAt = now
	}
	if state.Term > 0 && !e.optimistic() {
		p.heard.state, p.heard.at, p.heard.seq = *state, now, session.NextSeq()
	}
	if state.Pause > 0 {
		e.pauseUntil(now, now+min(state.Pause, protocol.MaxPause))
	} else if session.Acked(p.pause.seq) {
		p.pause.until = 0
	}
}

// setView takes a level, less what the server had not heard of.
func (e *entry) setView(now time.Duration, state *protocol.State) {
	level := state.Level - state.InUse - e.overdraft - e.unconfirmed
	if e.lendsPermits() {
		level -= e.holding().untoldInUse()
	} else if p := e.parts.Load(); p != nil {
		level -= p.unreported.charges.net()
	}
	if !e.optimistic() {
		level = max(level, min(state.Level, 0)) // Only the server knows of a debt.
	}
	e.view = tokens.NewBucket(now, min(level, e.limit().Burst))
	e.view.SetProgress(state.Progress, e.limit().Rate)
}

// refusal is the server's last one, which the agent repeats by itself for a while.
type refusal struct {
	// It stands until a time, for its cost or more, within one term.
	until time.Duration
	cost  int64
	term  uint32
	// outage is set if the refusal was not the limit's own.
	outage bool
	// retryAt is when that cost could pass.
	retryAt time.Duration
}

func (r *refusal) stands(now time.Duration, cost int64, term uint32) bool {
	return now < r.until && cost >= r.cost && term == r.term
}

func (r *refusal) forget() { r.until, r.retryAt = 0, 0 }
