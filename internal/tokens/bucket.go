package tokens

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// Bucket is a token bucket in exact integers, with a resolution of one
// microsecond. Its rate and cap are arguments, so that it stays small; the
// rate's period must stay the same from call to call.
type Bucket struct {
	// Level is below zero in debt.
	Level int64
	// part is the accrued part of the next token, in 1/rate.Micros.
	part int64
	at   time.Duration
}

// NewBucket returns a bucket that holds level tokens at now.
func NewBucket(now time.Duration, level int64) Bucket { return Bucket{Level: level, at: now} }

// Advance refills the bucket up to now. An earlier time adds nothing.
func (b *Bucket) Advance(now time.Duration, rate rules.Rate, limit int64) {
	if now > b.at {
		if b.Level < limit && rate.Tokens > 0 {
			var gained int64
			gained, b.part = mulAddDiv(rate.Tokens, now.Microseconds()-b.at.Microseconds(), b.part, rate.Micros)
			b.Level = Add(b.Level, gained)
		}
		b.at = now
	}
	if b.Level >= limit {
		b.Level, b.part = limit, 0
	}
}

// Until returns how long the bucket needs to reach level.
func (b *Bucket) Until(level int64, rate rules.Rate) time.Duration {
	switch {
	case b.Level >= level:
		return 0
	case rate.Tokens <= 0:
		return Forever
	}
	wait, rest := mulAddDiv(level-b.Level-1, rate.Micros, rate.Micros-b.part, rate.Tokens)
	return Micros(Add(wait, min(rest, 1)))
}

// At returns the latest time that the bucket has been advanced to.
func (b *Bucket) At() time.Duration { return b.at }

// Ceiling is the level rounded up.
func (b *Bucket) Ceiling() int64 { return b.Level + min(b.part, 1) }

// Progress returns the accrued part of the next token, in 2^-32.
func (b *Bucket) Progress(rate rules.Rate) uint32 {
	return uint32(MulDiv(b.part, 1<<32, max(rate.Micros, 1)))
}

// SetProgress is the inverse of Progress.
func (b *Bucket) SetProgress(progress uint32, rate rules.Rate) {
	b.part = MulDiv(int64(progress), rate.Micros, 1<<32)
}

// restore adds tokens less what accrues in span, if that leaves any.
func (b *Bucket) Restore(tokens int64, span time.Duration, rate rules.Rate, limit int64) {
	whole, part := mulAddDiv(rate.Tokens, span.Microseconds(), 0, rate.Micros)
	if whole >= tokens {
		return
	}
	if b.Level, b.part = b.Level+tokens-whole, b.part-part; b.part < 0 {
		b.Level, b.part = b.Level-1, b.part+rate.Micros
	}
	b.Lower(limit)
}

// raise lifts the level to at least level.
func (b *Bucket) Raise(level int64) {
	if b.Level < level {
		b.Level, b.part = level, 0
	}
}

// lower brings the level down to at most level.
func (b *Bucket) Lower(level int64) {
	if b.Level >= level {
		b.Level, b.part = level, 0
	}
}
