package tokens

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// Snapshot is a Pool at one moment, in a form that outlives its process.
type Snapshot struct {
	// Level is below zero in debt. Progress is the part of the next token that
	// has accrued, in 2^-32.
	Level    int64
	Progress uint32
	Burst    int64
	// TurnsAt is when a quota starts afresh, in Unix seconds.
	TurnsAt int64
	// Drains is when the last token of a strict limit comes back.
	Drains time.Duration
	// Former is what is spent as a larger, earlier limit counts it. It is gone
	// after FormerFor: bit by bit if FormerSteady is set, and otherwise at the end.
	Former       int64
	FormerFor    time.Duration
	FormerSteady bool
	// Withheld of what is spent was not reported as used.
	Withheld int64
	// SinceReset, if set, is how long ago an operator refilled the pool.
	SinceReset time.Duration
}

func (s *Snapshot) spent() int64 { return s.Burst - s.Level }

// Lifetime returns for how long the snapshot differs from a fresh key's.
func (s *Snapshot) Lifetime(limit *rules.Limit) time.Duration {
	life := max(s.Drains, s.FormerFor)
	switch limit.Kind {
	case rules.Bucket:
		return max(life, TimeFor(limit.Rate, s.spent()))
	case rules.Quota:
		return Forever // Only the leader knows the date.
	default:
		return life
	}
}

// Past is a snapshot that another process took, and what is known to have been
// spent that it does not include.
type Past struct {
	Snapshot
	// Age is at most the time since the snapshot was taken.
	Age time.Duration
	// Since was spent on top. Owed of that came out of no share, and may be debt.
	Since, Owed int64
}

// UntilFresh returns how long a full pool that inherited the past would need to refill,
// without making one. It reports false unless the past is plainly from under that limit.
func (p *Past) UntilFresh(at Moment, limit *rules.Limit) (time.Duration, bool) {
	if p.Burst != limit.Burst || p.Level < 0 || p.Former != 0 || p.Since != 0 || p.SinceReset != 0 {
		return 0, false
	}
	var wait time.Duration
	switch {
	case limit.Kind == rules.Bucket:
		count := NewBucket(0, p.Level)
		count.SetProgress(p.Progress, limit.Rate)
		wait = count.Until(limit.Burst, limit.Rate) - p.Age
	case limit.Kind == rules.Strict:
		wait = min(p.Drains, Period(limit.Rate)) - p.Age
	case limit.Kind != rules.Quota || p.TurnsAt == 0:
		return 0, false
	case p.spent() > 0:
		wait = sinceEpoch(min(p.TurnsAt, int64(Forever/time.Second))) - at.Wall
	}
	return max(wait, 0), true
}

// former returns the snapshot's former bucket as it is by now, or nil.
func (p *Past) former(now time.Duration) *former {
	if p.Former == 0 || p.FormerFor < time.Microsecond {
		return nil
	}
	f := suddenFormer(now-p.Age, p.Former, p.FormerFor)
	if p.FormerSteady {
		f = steadyFormer(now-p.Age, p.Former, rules.Rate{Tokens: p.Former, Micros: p.FormerFor.Microseconds()})
	}
	f.charge(p.Since)
	f.advance(now)
	return f
}
