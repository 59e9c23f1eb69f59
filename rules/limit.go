// Package rules is Ration's rule format: it parses, validates and matches
// rules. Everything it returns is immutable and safe to share.
package rules

import "time"

const (
	// MaxKeyBytes is the longest key.
	MaxKeyBytes = 1024
	// MaxTokens bounds every burst, quota and cost. It is exact in JSON and
	// leaves room for sums in an int64.
	MaxTokens = 1_000_000_000_000_000
	// MaxPerSecond is the fastest rate.
	MaxPerSecond = 1_000_000_000_000
)

// Kind says how a spent token comes back.
type Kind uint8

const (
	// Bucket refills steadily.
	Bucket Kind = iota
	// Strict returns each token one period after it was spent.
	Strict
	// Quota returns every token when the calendar turns.
	Quota
	// Concurrency returns a token when its permit is released.
	Concurrency
	// Unlimited admits everything.
	Unlimited
)

// Rate is an exact fraction: Tokens in every Micros microseconds. Micros is
// at least 1; microseconds let a period of 1,000 years fit.
type Rate struct {
	Tokens int64
	Micros int64
}

// Limit is what applies to one key. Equal limits compare equal with ==.
type Limit struct {
	Kind Kind
	// Rate is the refill of a Bucket, or the count and period of a Strict limit.
	Rate Rate
	// Burst is the most that can be spent at once: a bucket's burst, a strict
	// limit's count, a quota's size or the number of permits.
	Burst int64
	// Calendar is when a Quota turns.
	Calendar Calendar
	// TargetLatency, if set, lets the leader lower a Concurrency limit.
	TargetLatency time.Duration
}
