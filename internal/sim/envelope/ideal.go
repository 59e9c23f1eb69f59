package envelope

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// Ideal is one central limiter for one key, with no delay: the yardstick of accuracy.
type Ideal struct {
	limit rules.Limit
	start time.Time
	level float64
	at    time.Duration
	spent []Admission
	turn  time.Time
}

// NewIdeal returns a full limiter. start is the wall clock at time zero.
func NewIdeal(limit rules.Limit, start time.Time) *Ideal {
	return &Ideal{limit: limit, start: start, level: float64(limit.Burst)}
}

// PerSecond returns a rate in tokens a second.
func PerSecond(rate rules.Rate) float64 {
	if rate.Tokens == 0 {
		return 0
	}
	return float64(rate.Tokens) / float64(rate.Micros) * 1e6
}

// Period returns a strict limit's window.
func Period(limit rules.Limit) time.Duration {
	return time.Duration(min(limit.Rate.Micros, 1<<52)) * time.Microsecond
}

// Allow decides a call. Calls come in order of time.
func (b *Ideal) Allow(now time.Duration, cost int64) bool {
	burst := float64(b.limit.Burst)
	switch b.limit.Kind {
	case rules.Bucket:
		b.level, b.at = min(b.level+PerSecond(b.limit.Rate)*(now-b.at).Seconds(), burst), now
	case rules.Strict:
		for ; len(b.spent) > 0 && now-b.spent[0].Call >= Period(b.limit); b.spent = b.spent[1:] {
			b.level += float64(b.spent[0].Cost)
		}
	case rules.Quota:
		if wall := b.start.Add(now); !wall.Before(b.turn) {
			b.level, b.turn = burst, b.limit.Calendar.End(wall)
		}
	default:
		return true
	}
	if b.level < float64(cost) {
		return false
	}
	if b.level -= float64(cost); b.limit.Kind == rules.Strict {
		b.spent = append(b.spent, Admission{Call: now, Cost: cost})
	}
	return true
}

// Worst returns the span that comes closest to breaking a bucket or a strict
// limit, on clocks that run at most drift (0.01 for 1%) fast. For other kinds
// it returns an empty span.
func Worst(admissions []Admission, limit rules.Limit, drift float64) Span {
	switch limit.Kind {
	case rules.Bucket:
		perSecond := PerSecond(limit.Rate) * (1 + drift)
		// Buckets count whole microseconds.
		return Bucket(admissions, perSecond, float64(limit.Burst)+perSecond*2e-6)
	case rules.Strict:
		return Window(admissions, time.Duration(float64(Period(limit))/(1+drift))-time.Microsecond, limit.Burst)
	default:
		return Span{}
	}
}

// Jain returns Jain's fairness index: 1 when all amounts are equal.
func Jain(amounts []int64) float64 {
	var sum, squares float64
	for _, amount := range amounts {
		sum, squares = sum+float64(amount), squares+float64(amount)*float64(amount)
	}
	if squares == 0 {
		return 1
	}
	return sum * sum / (float64(len(amounts)) * squares)
}
