package ledger

import (
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/tokens"
)

// maxSlew is the largest correction of the wall clock that is not a step.
const maxSlew = time.Second

// wallClock is the date by which quotas turn. It follows the leader's own wall
// clock, except through a step that the agents' clocks have not made.
type wallClock struct {
	// offset is the time since the Unix epoch, less the monotonic clock.
	offset atomic.Int64
	// last is the last step that it followed, or nil.
	last atomic.Pointer[step]
}

type step struct{ at, forward time.Duration }

func offsetOf(now time.Duration, wall time.Time) time.Duration {
	return time.Duration(wall.UnixNano()) - now
}

func (w *wallClock) moment(now time.Duration) tokens.Moment {
	return tokens.Moment{Now: now, Wall: now + time.Duration(w.offset.Load())}
}

// follow takes a reading of the leader's own wall clock.
func (w *wallClock) follow(now time.Duration, wall time.Time, members []*session.Member) {
	old, read := time.Duration(w.offset.Load()), offsetOf(now, wall)
	if (read - old).Abs() > maxSlew {
		if !mostAgree(members, read, old) {
			return
		}
		w.last.Store(&step{at: now, forward: max(read-old, 0)})
	}
	w.offset.Store(int64(read))
}

// mostAgree reports whether more agents' wall clocks are nearer to one offset than to another.
func mostAgree(members []*session.Member, with, rather time.Duration) bool {
	votes := 0
	for _, m := range members {
		offset, known := m.WallOffset()
		switch {
		case !known:
		case (offset - with).Abs() < (offset - rather).Abs():
			votes++
		default:
			votes--
		}
	}
	return votes > 0
}

// beforeStep moves a time back by a step that came after it, so that it keeps its date.
func (w *wallClock) beforeStep(when time.Duration) time.Duration {
	if last := w.last.Load(); last != nil && when < last.at {
		return when - min(last.forward, tokens.Forever/8)
	}
	return when
}
