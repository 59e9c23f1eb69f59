package core

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// linger is how long an entry outlives its last call, which is how a key
	// is seen to repeat.
	linger = time.Second
	// recall is how long a checkpointed level is kept, for an outage.
	recall = 10 * time.Second
)

type flags uint16

const (
	dropped flags = 1 << iota
	// loose entries are not in the index, which is at its cap.
	loose
	// dirty entries have something to report.
	dirty
	// Whether the entry is on the agenda's lists.
	listedBulk
	listedTrifle
	listedUrgent
	listedActive
	// touched is set by a call and cleared when the entry is up for dropping.
	touched
)

// entry is one key on this host. An optimistic key needs no more than this.
type entry struct {
	// The first cache line is all that a busy key's call reads.
	keyed.Key
	// own is the batch's word, unless that is spread over lanes.
	own atomic.Uint64
	// beyond is the fleet's level, less what the caller's word was given.
	beyond atomic.Int64
	detail atomic.Pointer[detail]

	flags flags
	// calls counts local calls in the short stretch numbered beat.
	calls, beat uint8
	mu          sync.Mutex
	policy      *policy
	// view is the fleet's level as last told, less what was spent here since.
	// An optimistic key is decided from it.
	view tokens.Bucket
	// overdraft was admitted without tokens and is not reported yet; unconfirmed
	// is reported, but not yet part of a level from the leader.
	overdraft, unconfirmed int64
	// since is when the oldest unreported usage began.
	since time.Duration
}

// detail is the state of a key that is exact, busy or otherwise unusual.
type detail struct {
	batch atomic.Pointer[batch]
	held  *holding
	// seen is the leader's last word, kept for the next leader.
	seen   protocol.State
	seenAt time.Duration
	// seenSeq is a report that the leader got after it said so.
	seenSeq uint64
	// viewSerial is that of the newest state, whether or not it may be kept.
	viewSerial uint64
	viewEra    uint32

	meter meter
	tally tally
	// Until blockUntil, costs of blockCost or more are refused without asking.
	blockUntil, retryAt time.Duration
	blockCost           int64
	blockEra            uint32
	asking              int32 // calls that wait for an answer
	pausedUntil         time.Duration
	askedSeq            uint64 // the last report that asked for the key
	pauseSeq            uint64 // the report that carries this host's own pause

	queue    *queue
	fallback *fallback
}

// tally is the unreported counts, besides the overdraft.
type tally struct {
	spent, unused, charged, refunded, refused int64
	holds                                     int64
	holdTime                                  time.Duration
}

func newEntry(now time.Duration, key string, policy *policy, flags flags) *entry {
	e := &entry{policy: policy, flags: flags, view: tokens.NewBucket(now, policy.limit.Burst)}
	e.SetName(key)
	return e
}

func (e *entry) is(f flags) bool { return e.flags&f != 0 }

func (e *entry) key() protocol.Key { return protocol.Key{Rule: e.policy.table.name, Name: e.Name()} }

func (e *entry) permits() bool { return e.policy.limit.Kind == rules.Concurrency }

// optimistic reports whether the key is decided from its view. A loose entry
// has no memory, so it asks.
func (e *entry) optimistic() bool { return e.policy.rule.Mode == rules.Optimistic && !e.is(loose) }

func (e *entry) more() *detail {
	d := e.detail.Load()
	if d == nil {
		d = &detail{}
		e.detail.Store(d)
	}
	return d
}

func (e *entry) paused(now time.Duration) bool {
	d := e.detail.Load()
	return d != nil && now < d.pausedUntil
}

func (e *entry) holding() *holding {
	if d := e.detail.Load(); d != nil {
		return d.held
	}
	return nil
}

// refresh brings a locked entry up to now.
func (c *Core) refresh(now time.Duration, e *entry) {
	d := e.detail.Load()
	if d != nil && d.held != nil {
		d.held.Advance(now)
	}
	own, until := e.policy.table.own.Load(), now
	if e.policy.rule != own.rule {
		until = min(now, own.since)
	}
	e.advanceView(until)
	if b := e.batch(); b != nil {
		c.settleBatch(now, e, b)
	}
	if e.policy.rule != own.rule {
		c.followEdit(now, until, e)
		e.advanceView(now)
	}
	if d != nil && d.held != nil && !c.leased(now) {
		c.lapse(now, e)
	}
}

func (e *entry) advanceView(now time.Duration) {
	if limit := e.policy.limit; limit.Kind == rules.Bucket {
		ceiling := limit.Burst
		if b := e.batch(); b != nil && b.from == fromView {
			ceiling -= b.issued
		}
		e.view.Advance(now, limit.Rate, ceiling)
	}
}

// followEdit applies a rule that changed at editedAt. The leader withdraws the share itself.
func (c *Core) followEdit(now, editedAt time.Duration, e *entry) {
	old := e.policy.limit
	e.policy, _ = e.policy.table.policyFor(e.Name())
	limit := e.policy.limit
	if *old == *limit {
		return
	}
	spent, debt := old.Burst-max(e.view.Level, 0), min(e.view.Level, 0)
	e.view = tokens.NewBucket(editedAt, max(limit.Burst-spent, 0)+debt)
	d := e.detail.Load()
	if d == nil {
		return
	}
	if d.blockUntil = 0; d.fallback != nil {
		d.fallback.last = allocator.Share{}
	}
	if h := d.held; h != nil {
		if h.capped = false; h.Permits != e.permits() {
			c.giveUp(now, e)
			h.Permits = e.permits()
		}
	}
}

// remaining returns what the fleet has left, as far as this host knows.
func (e *entry) remaining() int64 { return max(e.view.Level, 0) }

// note marks an entry as having usage to report within an interval.
func (c *Core) note(now time.Duration, e *entry) {
	if !e.is(dirty) {
		e.flags, e.since = e.flags|dirty, now
	}
	switch {
	case e.is(listedBulk | listedUrgent | listedActive):
	case !c.trifling(e):
		e.flags |= listedBulk
		c.agenda.add(&c.agenda.bulk, e)
	case !e.is(listedTrifle):
		e.flags |= listedTrifle
		c.agenda.add(&c.agenda.trifles, e)
	}
}

// trifling reports whether an optimistic key has used so little that the fleet
// would be well within its burst if every host had done the same.
func (c *Core) trifling(e *entry) bool {
	const trifleDivisor = 10
	hi, fleet := bits.Mul64(uint64(e.overdraft), trifleDivisor*c.peers.Load())
	return hi == 0 && fleet < uint64(e.policy.limit.Burst) && e.optimistic() && e.detail.Load() == nil
}

// hurry has an entry reported at once.
func (c *Core) hurry(now time.Duration, e *entry) {
	if !e.is(listedUrgent) {
		e.flags |= listedUrgent
		c.agenda.addUrgent(e)
	}
	c.note(now, e)
}

// activate has an entry visited every interval.
func (c *Core) activate(e *entry) {
	if !e.is(listedActive) {
		e.flags |= listedActive
		c.agenda.add(&c.agenda.active, e)
	}
}

// untilIdle returns how long an entry must at least be kept: dropping it must
// lose no usage, and no memory that a new leader would need.
func (c *Core) untilIdle(now time.Duration, e *entry) time.Duration {
	var wait time.Duration
	if e.is(touched) && ledger.Shareable(e.policy.limit) || e.is(dirty|listedBulk|listedTrifle|listedUrgent|listedActive) {
		e.flags &^= touched
		wait = linger
		if e.policy.limit.Burst >= ampleCalls {
			wait = 2 * ampleGap
		}
	}
	limit := e.policy.limit
	if e.optimistic() && limit.Kind == rules.Bucket {
		wait = max(wait, e.view.Until(limit.Burst, limit.Rate))
	}
	d := e.detail.Load()
	if d == nil {
		return wait
	}
	if d.tally.refused > 0 && !c.lost.Load() {
		c.note(now, e)
	}
	if e.is(dirty) || d.asking > 0 || d.queue != nil || d.held != nil {
		wait = max(wait, linger)
	}
	wait = max(wait, d.blockUntil-now, d.pausedUntil-now, d.fallback.untilFull(now))
	if d.seen.Term <= 0 {
		return wait
	}
	age := now - d.seenAt
	matters := lifetime(&d.seen, limit) - age
	if ledger.Slow(limit) {
		if c.durable < d.seenSeq {
			return max(wait, linger)
		}
		matters = min(matters, recall-age)
	}
	return max(wait, matters)
}

// lifetime returns for how long a state differs from a fresh key's.
func lifetime(state *protocol.State, limit *rules.Limit) time.Duration {
	life := max(state.Drains, state.HiddenFor, state.Pause)
	switch limit.Kind {
	case rules.Bucket:
		pool := tokens.NewBucket(0, state.Level)
		return max(life, pool.Until(state.Burst, limit.Rate))
	case rules.Quota:
		return tokens.Forever
	default:
		return life
	}
}
