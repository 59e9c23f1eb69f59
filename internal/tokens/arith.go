// Package tokens is the arithmetic of limits, in exact integers.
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
	// PerSecond is the Share rate of one token a second.
	PerSecond = 1_000_000
	// MaxShareRate is the fastest rule's rate as a Share's.
	MaxShareRate = rules.MaxPerSecond * PerSecond

	// sharePeriod is the microseconds in which a Share gains Rate whole tokens.
	sharePeriod = PerSecond * 1_000_000
	// DriftDivisor allows clocks to differ in speed by one part in 64.
	DriftDivisor = 64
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
	if hi += carry; hi >= uint64(c) {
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

// AtLeast returns the least time that another clock can have counted while
// this one counted d.
func AtLeast(d time.Duration) time.Duration { return d - d/DriftDivisor }

// atMost is the opposite of AtLeast.
func AtMost(d time.Duration) time.Duration { return d + d/DriftDivisor }

// ShareRate converts a rate to a Share's unit, rounding down.
func ShareRate(rate rules.Rate) int64 { return MulDiv(rate.Tokens, sharePeriod, rate.Micros) }

// RateOf returns the Share rate of that many tokens in every span.
func RateOf(tokens int64, span time.Duration) int64 {
	return min(MulDiv(tokens, PerSecond*int64(time.Second), int64(max(span, 1))), MaxShareRate)
}

// Accrued returns the whole tokens that a Share rate yields in span.
func Accrued(rate int64, span time.Duration) int64 {
	return MulDiv(rate, int64(max(span, 0)), PerSecond*int64(time.Second))
}

// Refilled returns the whole tokens that a rule's rate yields in span.
func Refilled(rate rules.Rate, span time.Duration) int64 {
	return MulDiv(rate.Tokens, max(span, 0).Microseconds(), rate.Micros)
}

func Micros(n int64) time.Duration {
	if n > int64(Forever/time.Microsecond) {
		return Forever
	}
	return time.Duration(n) * time.Microsecond
}

// ShareRefill returns a share's rate in the form that a Bucket takes.
func ShareRefill(rate int64) rules.Rate { return rules.Rate{Tokens: rate, Micros: sharePeriod} }
