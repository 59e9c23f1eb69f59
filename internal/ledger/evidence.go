package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// evidence is what a new leader has of a key's past: its newest record, and the
// spending that the record may not include. During recovery the key's pool is a
// function of this alone, so it does not matter in which order agents report.
//
// It is kept beyond recovery only while a missing agent may yet bring a newer record.
type evidence struct {
	term     int64
	serial   uint64
	snapshot tokens.Snapshot
	takenAt  time.Duration
	// since is what this term has charged.
	since int64
	// closed is set once the pool has a life of its own.
	closed bool
	// news is nil until an agent has reported something of the key.
	news *news
}

// news is what agents report of a key during recovery.
type news struct {
	// pool began full, and is charged with all of it.
	pool tokens.Pool
	// owed is the part that no share paid for, and withheld the part that nobody used for sure.
	owed, withheld int64
	// Refunds wait for the end, when it is known what there is to refund.
	refunded   int64
	refundedAt time.Duration
	// pausedUntil is a pause that began in this term.
	pausedUntil time.Duration
}

// collecting reports whether the key's pool is still derived. It may be called on nil.
func (e *evidence) collecting() bool { return e != nil && !e.closed }

// offer keeps a record if it is the newest so far, and reports whether it is.
func (e *evidence) offer(now time.Duration, record *protocol.Record) bool {
	state := &record.State
	if !state.Newer(&protocol.State{Term: e.term, Serial: e.serial}) {
		return false
	}
	e.term, e.serial, e.snapshot = state.Term, state.Serial, state.Snapshot
	e.takenAt = now - record.Age
	return true
}

// supersede makes every record obsolete. It may be called on nil.
func (e *evidence) supersede(term int64) {
	if e != nil {
		*e = evidence{term: term, closed: e.closed}
	}
}

func (e *evidence) openNews(at tokens.Moment, limit *rules.Limit) *news {
	if e.news == nil {
		e.news = &news{refundedAt: at.Now}
		e.news.pool.Fill(at, limit)
	}
	e.news.pool.Advance(at)
	return e.news
}

func (e *evidence) add(at tokens.Moment, limit *rules.Limit, charge protocol.Charge, when time.Duration) {
	n := e.openNews(at, limit)
	if charge.Tokens < 0 {
		n.refunded = tokens.Sum(n.refunded, -charge.Tokens)
		n.refundedAt = min(n.refundedAt, when)
		return
	}
	applyCharge(at, &n.pool, charge, when, true)
	e.count(charge.Tokens)
	if charge.Source != protocol.FromShare {
		n.owed = tokens.Sum(n.owed, charge.Tokens)
	}
}

// count adds to what this term has charged, or takes a refund off it.
func (e *evidence) count(amount int64) {
	e.since = min(max(e.since+amount, -tokens.MaxCount), tokens.MaxCount)
}

// edit may be called on nil.
func (e *evidence) edit(at tokens.Moment, to *rules.Limit) {
	if e.collecting() && e.news != nil {
		e.news.pool.Advance(at)
		e.news.pool.Edit(at, to)
	}
}

func (e *evidence) past(now time.Duration) tokens.Past {
	past := tokens.Past{Snapshot: e.snapshot, Age: max(now-e.takenAt, 0), Since: e.since}
	if e.news != nil {
		past.Owed = e.news.owed
	}
	return past
}

// wasted returns the least refill that a pool has had no room for since its record.
func (e *evidence) wasted(now time.Duration, pool *tokens.Pool) int64 {
	limit := pool.Limit()
	if limit.Kind != rules.Bucket {
		return 0
	}
	refilled := min(tokens.Refilled(limit.Rate, now-e.takenAt), tokens.MaxCount)
	return max(refilled-(e.snapshot.Burst-e.snapshot.Level)-max(e.since, 0), 0)
}

// derive sets a pool to what the evidence implies: the lower of a pool that began
// full and one that began with the record, each charged with all the news.
func (e *evidence) derive(at tokens.Moment, pool *tokens.Pool) {
	if e.news == nil {
		pool.Fill(at, pool.Limit())
	} else {
		pool.CopyFrom(&e.news.pool)
		pool.Advance(at)
	}
	if e.snapshot != (tokens.Snapshot{}) {
		past := e.past(at.Now)
		pool.Inherit(at, &past)
	}
	if e.news != nil {
		pool.Withhold(at, e.news.withheld)
	}
}

// takeRecord applies a record from an earlier term, and reports whether it was news.
func (c *count) takeRecord(at tokens.Moment, record *protocol.Record) bool {
	e := c.evidence
	if e == nil {
		e = &evidence{closed: true}
	}
	if !e.offer(at.Now, record) {
		return false
	}
	if e.collecting() {
		e.derive(at, &c.pool)
	} else {
		past := e.past(at.Now)
		c.inherit(at, &past)
	}
	return true
}

// closeEvidence gives the pool a life of its own, and the book its reserve.
func (c *count) closeEvidence(at tokens.Moment) {
	e := c.evidence
	n := e.news
	e.closed, e.news = true, nil
	if n != nil && n.refunded > 0 {
		c.settle(at, protocol.Charge{Tokens: -n.refunded, Source: protocol.Adjustment}, n.refundedAt)
	}
	if c.shared != nil {
		c.shared.outdated = true
		c.restartBook(at.Now)
		c.pool.ForgetWaste() // It may be full only because a holder has yet to report.
	}
}

// copyFrom starts a new count from another.
func (c *count) copyFrom(at tokens.Moment, other *count) {
	c.pool.CopyFrom(&other.pool)
	if c.evidence.collecting() {
		c.evidence.openNews(at, c.limit()).pool.CopyFrom(&other.pool)
	}
}
