package core

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/share"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// linger is how long an entry outlives its last call, which is how a key is seen to repeat.
const linger = time.Second

type flags uint16

const (
	// The lowest bits say which of the agenda's lists the entry is on.
	listed flags = 1<<lists - 1

	dropped flags = 1 << (uint(lists) + iota)
	// untracked entries are not in the index, which has no room.
	untracked
	// dirty entries have something to report.
	dirty
	// called is set by a call and cleared when the entry is up for dropping.
	called
	// hinted entries are kept until their view has refilled.
	hinted
)

// entry is one key on this host. An optimistic key needs no more than this, which
// is two cache lines. Unless they say otherwise, its methods need its lock.
type entry struct {
	// The first cache line is all that a busy key's call reads.
	keyed.Key
	front batchFront
	// parts is nil until the key needs one of them.
	parts atomic.Pointer[parts]

	flags   flags
	repeats repeats
	mu      sync.Mutex
	policy  *policy
	// view is the fleet's level as last told, less what was spent here since.
	// An optimistic key is decided from it.
	view tokens.Bucket
	// overdraft was admitted from the view and is not reported yet; unconfirmed
	// is reported, but not yet part of a level from the server.
	overdraft, unconfirmed int64
	// dirtyAt is when the oldest unreported usage began.
	dirtyAt time.Duration
}

// parts is the state of a key that is exact, busy or otherwise unusual.
type parts struct {
	batch    atomic.Pointer[batch]
	holding  *holding
	waiters  *waiters
	fallback *fallback

	unreported unreported
	meter      meter
	heard      heard
	refusal    refusal
	pause      pause
	rechecks   perSecond

	// calls wait for an answer or their turn, and keep the entry.
	calls int32
	// price is what the budget counts for all this.
	price int32
	// standing is the stock that this process wishes to keep.
	standing int64
	// askedSeq is the last report that asked for the key.
	askedSeq uint64
}

func newEntry(now time.Duration, key string, policy *policy, flags flags) *entry {
	e := &entry{policy: policy, flags: flags, view: tokens.NewBucket(now, policy.limit.Burst)}
	e.SetName(key)
	return e
}

func (e *entry) is(f flags) bool          { return e.flags&f != 0 }
func (e *entry) table() *Table            { return e.policy.table }
func (e *entry) rule() *rules.Rule        { return e.policy.rule }
func (e *entry) limit() *rules.Limit      { return e.policy.limit }
func (e *entry) host() *host              { return e.policy.host }
func (e *entry) server() *upstream.Status { return e.policy.host.server }
func (e *entry) key() protocol.Key        { return protocol.Key{Rule: e.table().name, Name: e.Name()} }

func (e *entry) lendsPermits() bool { return e.limit().Kind == rules.Concurrency }

func (e *entry) unlimited() bool { return e.limit().Kind == rules.Unlimited }

// refillsSteadily reports whether the key is a bucket, whose view refills by itself.
func (e *entry) refillsSteadily() bool { return e.limit().Kind == rules.Bucket }

// waitsForCalendar reports whether the key is a quota, whose tokens come back all at once.
func (e *entry) waitsForCalendar() bool { return e.limit().Kind == rules.Quota }

// optimistic reports whether the key is decided from its view. An untracked entry
// has no memory, so it asks.
func (e *entry) optimistic() bool { return e.rule().Mode == rules.Optimistic && !e.is(untracked) }

func (e *entry) needParts() *parts {
	p := e.parts.Load()
	if p == nil {
		p = &parts{unreported: unreported{from: tokens.LongAgo}}
		e.parts.Store(p)
		e.priceParts(p)
	}
	return p
}

// with calls f with the entry locked and up to date.
func (e *entry) with(now time.Duration, f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.refresh(now)
	f()
}

// refresh brings the entry up to now.
func (e *entry) refresh(now time.Duration) {
	h := e.holding()
	if h != nil {
		h.advance(now)
	}
	current := e.table().own.Load()
	edited := e.rule() != current.rule
	until := now
	if edited {
		until = min(now, current.since)
	}
	e.advanceView(until)
	if b := e.batch(); b != nil {
		e.settleBatch(now, b)
	}
	if edited {
		e.followEdit(now, until)
		e.advanceView(now)
	}
	if h != nil && !e.leased(now) {
		e.endLease(now)
	}
}

func (e *entry) advanceView(now time.Duration) {
	if !e.refillsSteadily() {
		return
	}
	most := e.limit().Burst
	if b := e.batch(); b != nil && b.from == fromView {
		most -= b.issued
	}
	e.view.Advance(now, e.limit().Rate, most)
}

// followEdit applies a rule that changed at editedAt. The server adjusts the share.
func (e *entry) followEdit(now, editedAt time.Duration) {
	old := e.limit()
	e.policy, _ = e.table().policyFor(e.Name())
	limit := e.limit()
	if *old == *limit {
		return
	}
	e.view = tokens.NewBucket(editedAt, tokens.AfterEdit(e.view.Level, old.Burst, limit.Burst))
	if p := e.parts.Load(); p != nil {
		p.refusal.forget()
		p.fallback.forgetShare()
	}
	if e.holding() != nil {
		e.refitHolding(now)
	}
}

// remaining returns what the fleet has left, as far as this host knows.
func (e *entry) remaining() int64 { return max(e.view.Level, 0) }

// remainingAfterRefusal is zero if the count has the cost, since the tokens are then out of reach.
func (e *entry) remainingAfterRefusal(cost int64) int64 {
	if e.remaining() >= cost {
		return 0
	}
	return e.remaining()
}

// untilIdle returns how long an entry must at least be kept: dropping it must
// lose no usage, and no memory that a new leader would need.
func (e *entry) untilIdle(now time.Duration, session *upstream.Session) time.Duration {
	var wait time.Duration
	limit := e.limit()
	if e.is(called) && share.Splittable(limit) || e.is(dirty|listed) {
		wait = 2 * busyGap(limit.Burst, 1)
	}
	e.flags &^= called
	if (e.optimistic() || e.is(hinted)) && e.refillsSteadily() {
		wait = max(wait, e.view.Until(limit.Burst, limit.Rate))
	}
	p := e.parts.Load()
	if p == nil {
		return wait
	}
	e.priceParts(p)
	if p.unreported.refused > 0 && !session.Lost() {
		e.note(now)
	}
	if e.parked(now) {
		wait = max(wait, p.waiters.readyAt-now)
	}
	if p.holding != nil && !e.isOn(active) {
		wait = max(wait, e.untilRestEnds(now))
	}
	if e.is(dirty) || p.calls > 0 || p.waiters != nil || p.holding != nil {
		wait = max(wait, linger)
	}
	return max(wait, p.refusal.until-now, p.pause.until-now, p.fallback.matters(now, session.Lost()), p.heard.matters(now, limit, session))
}

// drop forgets the entry.
func (e *entry) drop() {
	e.table().index.Remove(e)
	e.table().live.Add(-1)
	e.table().memory.Add(-e.price())
	e.flags |= dropped
}
