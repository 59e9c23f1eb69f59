package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// recovery is a new leader's wait for the agents of the last one.
type recovery struct {
	// holdUntil is how long asks are held, in the hope that everybody reports.
	holdUntil time.Duration
	// renewFrom is when the last leader has surely stopped. Until then it could
	// give away a share whose lease this one had renewed.
	renewFrom time.Duration
	// deadline is when the last leader's leases must have ended.
	deadline time.Duration
	missing  map[protocol.AgentID]bool
	expected int
}

// inherited is the newest state of a key from before this term. The account's
// pool differs from its pool by what this leader has counted.
type inherited struct {
	term   int64
	serial uint64
	pool   pool
}

func (l *Ledger) beginRecovery(now time.Duration, config Config) {
	if len(config.Roster) == 0 {
		return
	}
	r := &l.recovery
	r.holdUntil, r.renewFrom = now+maxHold, now+tokens.AtMost(config.Overlap)
	r.deadline = r.renewFrom + tokens.AtMost(protocol.Lease)
	r.missing, r.expected = map[protocol.AgentID]bool{}, len(config.Roster)
	for _, id := range config.Roster {
		r.missing[id] = true
	}
	l.recovering.Store(true)
	l.due.Set(r.deadline)
}

func (l *Ledger) heardFrom(at moment, id protocol.AgentID) {
	l.mu.Lock()
	delete(l.recovery.missing, id)
	l.mu.Unlock()
	l.checkRecovery(at)
}

// checkRecovery ends the wait once every agent has reported or cannot hold anything.
func (l *Ledger) checkRecovery(at moment) {
	if !l.recovering.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.recovery
	if !l.recovering.Load() {
		return
	}
	if len(r.missing) > 0 && at.now < r.deadline {
		l.dueBy(r.deadline)
		return
	}
	if len(r.missing) > 0 {
		l.emptyAt.Store(&at.now)
	}
	for id := range r.missing {
		if !slices.ContainsFunc(l.members.All(), func(m *Member) bool { return m.id == id }) {
			// A next leader must assume the same, while that still matters.
			l.roster.leave(id, at.now+protocol.Lease)
		}
	}
	var waiting []protocol.Key
	l.eachAccount(func(_ *shard, a *account) {
		if len(r.missing) == 0 && a.shared == nil && a.extra == nil {
			return
		}
		a.advance(at)
		if len(r.missing) > 0 {
			a.assumeSpent(at, at.now)
		}
		a.reconcile(at.now, true)
		if a.shared != nil || len(a.queue()) > 0 {
			waiting = append(waiting, a.key())
		}
	})
	r.missing = nil
	l.recovering.Store(false)
	for _, key := range waiting {
		l.withAccount(at, key, capped, func(s *shard, a *account) { l.react(at, s, a) })
	}
	for _, m := range l.members.All() {
		m.Link().post(func(next *protocol.Update) { next.Replay = true })
	}
}

// assumeSpent allows for agents that never reported: their shares could have
// kept a fast key empty until then. A slow key has its checkpoint instead.
func (a *account) assumeSpent(at moment, then time.Duration) {
	if !a.shareable() || Slow(a.limit) {
		return
	}
	switch a.limit.Kind {
	case rules.Bucket:
		a.pool.Lower(tokens.Refilled(a.limit.Rate, at.now-then))
	case rules.Strict:
		if left := tokens.Micros(a.limit.Rate.Micros) - (at.now - then); left > 0 {
			a.pool.spendFor(min(a.pool.Level, a.limit.Burst-a.limit.Burst/4), left, a.limit)
		}
	default:
	}
}

// Restore takes a checkpointed record. Their order does not matter.
func (l *Ledger) Restore(now time.Duration, record protocol.Record) {
	if validRecord(&record) {
		l.inherit(l.moment(now), &record, false)
	}
}

// inherit takes a state from an earlier term.
func (l *Ledger) inherit(at moment, record *protocol.Record, fromAgent bool) {
	// Old records of keys that have long refilled must not take the room of live ones.
	place, limited := own, false
	if fromAgent {
		place = capped
	} else if record.Hashed {
		place = inHashed
	}
	l.withAccount(at, record.Key, place, func(_ *shard, a *account) {
		limited = true
		l.merge(at, a, record, fromAgent)
	})
	if !limited {
		l.dormant.keep(at.now, record, fromAgent)
	}
}

// merge puts a state under what this term has counted, if it is the newest of its key.
func (l *Ledger) merge(at moment, a *account, record *protocol.Record, fromAgent bool) {
	state := &record.State
	if state.Term == l.term {
		return
	}
	base := fullPool(at, a.limit)
	if old := &a.inherited; a.inherits {
		if old.term > state.Term || old.term == state.Term && old.serial >= state.Serial {
			return
		}
		base = old.pool
		base.advance(at, a.limit)
	}
	learning := !fromAgent || l.recovering.Load()
	if !learning && a.limit.Kind == rules.Concurrency {
		return
	}
	was := a.pool.Bucket
	counted, before := base.Level-was.Level, was.Level
	newest, limit := poolOf(at, record, a.limit)
	var lost hidden
	if left := state.HiddenFor - record.Age; left > 0 {
		lost = hidden{state.Hidden, state.Hidden, at.now - record.Age, at.now + min(left, maxHidden), limit.Kind == rules.Bucket}
	}
	if lost = newest.convert(at, &limit, a.limit, lost, 0); lost.amount > 0 || a.extra != nil {
		a.more().hidden = lost
	}
	a.inherited, a.inherits = inherited{state.Term, state.Serial, newest.clone()}, true
	a.pool = newest
	if learning && a.limit.Kind != rules.Strict {
		// The last leader may have handed out the very refill that has covered this one's count.
		counted = max(counted, a.counted)
	}
	if learning && a.limit.Kind == rules.Bucket {
		counted = min(counted, newest.Level-min(before, newest.Level, 0))
	}
	a.pool.spend(counted, a.limit)
	higher := cmp.Or(cmp.Compare(a.pool.Level, before), cmp.Compare(a.pool.Progress(a.limit.Rate), was.Progress(a.limit.Rate))) > 0
	if learning && a.limit.Kind == rules.Bucket && a.counted > 0 && higher {
		a.pool.Bucket = was // News of the past cannot hand out again what this term has.
	}
	if a.extra != nil {
		a.extra.hidden.add(at.now, counted, a.limit.Burst)
	}
	if learning && a.limit.Kind == rules.Bucket && state.Burst > a.limit.Burst {
		e := a.more()
		e.former.burst, e.former.spent = state.Burst, state.Burst-state.Level
		a.hideCounted(at.now)
	}
	if a.pool.Level < a.limit.Burst {
		a.fullAt = at.now - tokens.Forever/2
	}
	if a.shared != nil {
		a.shared.Reserve.Level -= max(before-a.pool.Level, 0)
		a.fitPartition()
	}
	if left := state.Pause - record.Age; left > a.paused(at.now) {
		a.more().pausedUntil = at.now + left
	}
	if fromAgent {
		a.markSpent(at.now)
	}
}

// inheritSpent counts what an agent spent from an earlier leader's share.
func (l *Ledger) inheritSpent(at moment, a *account, usage *protocol.Usage, recovering bool) {
	switch {
	case recovering:
		a.excuse(at.now, usage.Spent, usage.Span)
		a.countSpent(usage.Spent, usage.Spends, true)
		a.hideCounted(at.now)
	case Slow(a.limit): // assumeSpent has allowed for a fast key.
		a.overdraw(at.now, usage.Spent, usage.Span)
	}
}

// hideCounted allows for shares of a former, larger burst that were spent while
// nobody led. They may have kept that bucket from refilling, which the lowered
// one has no room to show.
func (a *account) hideCounted(now time.Duration) {
	e := a.extra
	if e == nil || a.counted == 0 || e.former.burst <= a.limit.Burst || a.limit.Kind != rules.Bucket {
		return
	}
	if spent := min(tokens.Add(e.former.spent, a.counted), e.former.burst); spent > max(e.hidden.at(now), a.limit.Burst) {
		var empty tokens.Bucket
		e.hidden = hidden{spent, spent, now, now + min(empty.Until(spent, a.limit.Rate), maxHidden), true}
	}
}
