package tokens

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// Bucket is a token bucket with a resolution of one microsecond. Its rate and
// cap are arguments, so that it stays small; the rate's period must stay the
// same from call to call.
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
func (b *Bucket) Advance(now time.Duration, rate rules.Rate, most int64) {
	if now > b.at {
		if b.Level < most && rate.Tokens > 0 {
			b.gain(now.Microseconds()-b.at.Microseconds(), rate)
		}
		b.at = now
	}
	b.Lower(most)
}

// gain adds the refill of some microseconds.
func (b *Bucket) gain(micros int64, rate rules.Rate) {
	var whole int64
	whole, b.part = mulAddDiv(rate.Tokens, micros, b.part, rate.Micros)
	b.Level = Add(b.Level, whole)
}

// lose is the opposite of gain.
func (b *Bucket) lose(micros int64, rate rules.Rate) {
	whole, part := mulAddDiv(rate.Tokens, micros, 0, rate.Micros)
	b.Level -= min(whole, 2*MaxCount)
	b.part -= part
	if b.part < 0 {
		b.Level--
		b.part += rate.Micros
	}
}

// Refund gives back tokens that were spent age ago, less the refill since: had they
// never been spent, a full bucket might have lost that.
func (b *Bucket) Refund(amount int64, age time.Duration, rate rules.Rate, most int64) {
	raised := *b
	raised.Level = Add(raised.Level, amount)
	raised.lose(age.Microseconds(), rate)
	if b.Below(&raised) {
		*b = raised
	}
	b.Lower(most)
}

// Below compares two buckets of one rate.
func (b *Bucket) Below(other *Bucket) bool {
	return b.Level < other.Level || b.Level == other.Level && b.part < other.part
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
	return micros(Add(wait, min(rest, 1)))
}

// At returns the latest time that the bucket has been advanced to.
func (b *Bucket) At() time.Duration { return b.at }

// Ceiling is the level rounded up.
func (b *Bucket) Ceiling() int64 { return b.Level + min(b.part, 1) }

// Progress returns the accrued part of the next token, in 2^-32.
func (b *Bucket) Progress(rate rules.Rate) uint32 {
	if b.part == 0 {
		return 0
	}
	return uint32(MulDiv(b.part, 1<<32, rate.Micros))
}

// SetProgress is the inverse of Progress.
func (b *Bucket) SetProgress(progress uint32, rate rules.Rate) {
	b.part = MulDiv(int64(progress), rate.Micros, 1<<32)
}

// Raise lifts the level to at least level.
func (b *Bucket) Raise(level int64) {
	if b.Level < level {
		b.Level, b.part = level, 0
	}
}

// Lower brings the level down to at most level.
func (b *Bucket) Lower(level int64) {
	if b.Level >= level {
		b.Level, b.part = level, 0
	}
}
