// Package tokens counts tokens in exact integers: the arithmetic, a plain
// [Bucket], and the [Pool] that counts one key under any kind of limit.
//
// Nothing here reads a clock. A time is a reading of the owner's monotonic
// clock, and an earlier one than the last changes nothing.
package tokens

import (
	"math"
	"math/bits"
	"time"

	"github.com/ration-limiter/ration/rules"
)

const (
	// Forever is the longest wait; longer ones saturate to it.
	Forever = time.Duration(math.MaxInt64)
	// LongAgo is before any reading of a clock, and leaves room to subtract it from one.
	LongAgo = -Forever / 4
	// PerSecond is a share's rate of one token a second.
	PerSecond = 1_000_000
	// MaxShareRate is the fastest rule's rate in a share's unit.
	MaxShareRate = rules.MaxPerSecond * PerSecond
	// MaxCount bounds every count, which leaves room to add several.
	MaxCount = 100 * rules.MaxTokens
	// DriftDivisor allows clocks to differ in speed by one part in 64.
	DriftDivisor = 64

	// sharePeriod is the microseconds in which a share gains its rate in whole tokens.
	sharePeriod = PerSecond * 1_000_000
)

// MulDiv returns a×b÷c for operands that are not negative, rounded down and
// saturating.
func MulDiv(a, b, c int64) int64 {
	quotient, _ := mulAddDiv(a, b, 0, c)
	return quotient
}

// mulAddDiv returns the quotient and remainder of (a×b+add)÷c.
func mulAddDiv(a, b, add, c int64) (quotient, remainder int64) {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	lo, carry := bits.Add64(lo, uint64(add), 0)
	hi += carry
	if hi >= uint64(c) {
		return math.MaxInt64, 0
	}
	q, r := bits.Div64(hi, lo, uint64(c))
	return int64(min(q, math.MaxInt64)), int64(r)
}

// Add returns a+b for a b that is not negative, saturating.
func Add[T ~int64](a, b T) T {
	if sum := a + b; sum >= a {
		return sum
	}
	return math.MaxInt64
}

// Sum returns a+b for two counts, at most MaxCount.
func Sum(a, b int64) int64 { return min(Add(a, b), MaxCount) }

// AtLeast returns the least time that another clock can have counted while
// this one counted d.
func AtLeast(d time.Duration) time.Duration { return d - d/DriftDivisor }

// AtMost is the opposite of AtLeast.
func AtMost(d time.Duration) time.Duration { return d + d/DriftDivisor }

// ShareRate converts a rule's rate to a share's unit, rounding down.
func ShareRate(rate rules.Rate) int64 { return MulDiv(rate.Tokens, sharePeriod, rate.Micros) }

// ShareRefill is the opposite of ShareRate.
func ShareRefill(rate int64) rules.Rate { return rules.Rate{Tokens: rate, Micros: sharePeriod} }

// RateOf returns the share's rate that yields amount in every span.
func RateOf(amount int64, span time.Duration) int64 {
	return min(MulDiv(amount, PerSecond*int64(time.Second), int64(max(span, 1))), MaxShareRate)
}

// Accrued returns the whole tokens that a share's rate yields in span.
func Accrued(rate int64, span time.Duration) int64 {
	return MulDiv(rate, int64(max(span, 0)), PerSecond*int64(time.Second))
}

// Refilled returns the whole tokens that a rule's rate yields in span.
func Refilled(rate rules.Rate, span time.Duration) int64 {
	return MulDiv(rate.Tokens, max(span, 0).Microseconds(), rate.Micros)
}

// RefilledAtMost is Refilled, rounded up.
func RefilledAtMost(rate rules.Rate, span time.Duration) int64 {
	whole, rest := mulAddDiv(rate.Tokens, (max(span, 0) + time.Microsecond - 1).Microseconds(), 0, rate.Micros)
	return Add(whole, min(rest, 1))
}

// TimeFor returns how long a rule's rate needs to yield amount.
func TimeFor(rate rules.Rate, amount int64) time.Duration {
	var empty Bucket
	return empty.Until(amount, rate)
}

// Period returns the time in which a rate yields its tokens.
func Period(rate rules.Rate) time.Duration { return micros(rate.Micros) }

func micros(n int64) time.Duration {
	if n > int64(Forever/time.Microsecond) {
		return Forever
	}
	return time.Duration(n) * time.Microsecond
}

// AfterEdit returns a level under a new burst: that burst less what was spent,
// but not below empty. A debt stays.
func AfterEdit(level, oldBurst, newBurst int64) int64 {
	spent := oldBurst - max(level, 0)
	return max(newBurst-spent, 0) + min(level, 0)
}
