package tokens

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// Moment is one instant on both clocks. Only quotas read the wall clock.
type Moment struct {
	Now time.Duration
	// Wall is the time since the Unix epoch.
	Wall time.Duration
}

// kind counts a pool's tokens. The kinds differ only in how a spent token comes
// back. Every method is given the pool's limit.
type kind interface {
	level() int64
	advance(at Moment, limit *rules.Limit)
	// charge takes tokens that were spent no later than when. It leaves the level
	// no lower than floor, and returns the tokens that this left out.
	charge(limit *rules.Limit, amount int64, when time.Duration, floor int64) (leftOut int64)
	// refund takes back tokens that were spent no earlier than when, except as
	// far as time has given them back already.
	refund(at Moment, limit *rules.Limit, amount int64, when time.Duration)
	// until returns how long the count needs to reach level, if nothing is spent.
	until(at Moment, limit *rules.Limit, level int64) time.Duration
	// untilBack returns the longest that a token spent now stays spent.
	untilBack(at Moment, limit *rules.Limit) time.Duration
	// edit moves to another limit of the same kind.
	edit(at Moment, from, to *rules.Limit)
	// inherit is charge for whatever a past says is spent, and the count lacks.
	inherit(at Moment, limit *rules.Limit, past *Past, floor int64) (leftOut int64)
	// describe fills in the kind's own fields of a snapshot.
	describe(limit *rules.Limit, snapshot *Snapshot)
	// clone returns a copy without a history. A bucket's is made in room.
	clone(room *steady) kind
}

// newKind returns a full count. A bucket's is made in room.
func newKind(at Moment, limit *rules.Limit, room *steady) kind {
	switch limit.Kind {
	case rules.Bucket:
		*room = steady{count: NewBucket(at.Now, limit.Burst), fullAt: at.Now, chargedAt: LongAgo}
		return room
	case rules.Strict:
		return &window{left: limit.Burst, now: at.Now}
	case rules.Quota:
		return &calendar{left: limit.Burst, turnsAt: periodEnd(limit, at.Wall)}
	default:
		return &permits{count: limit.Burst}
	}
}

// takeDownTo returns how much of amount can be taken from level without going
// below floor, and how much cannot.
func takeDownTo(level, floor, amount int64) (taken, leftOut int64) {
	taken = min(amount, max(level-floor, 0))
	return taken, amount - taken
}

// Slow reports whether a limit takes longer than span to give all its tokens back.
func Slow(limit *rules.Limit, span time.Duration) bool {
	switch limit.Kind {
	case rules.Bucket:
		return Refilled(limit.Rate, span) < limit.Burst
	case rules.Strict:
		return Period(limit.Rate) > span
	default:
		return limit.Kind == rules.Quota
	}
}

// SteadyRate returns the rate at which a limit refills steadily, in a share's
// unit. Only that can be divided into shares; the other kinds lend stock.
func SteadyRate(limit *rules.Limit) int64 {
	if limit.Kind != rules.Bucket {
		return 0
	}
	return ShareRate(limit.Rate)
}
