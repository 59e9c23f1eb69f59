// Package envelope checks recorded admissions against a limit. It shares no code
// with the limiter that it judges.
package envelope

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"
)

// Admission is an admitted call. It counts at some instant from Call to Return.
type Admission struct {
	Call, Return time.Duration
	Cost         int64
}

// Span is a stretch of time, with the cost of the admissions wholly inside it.
type Span struct {
	From, To time.Duration
	Cost     int64
	// Excess is how far Cost is above what the limit allows in the span.
	Excess float64
}

// Over reports whether the span breaks its limit by more than rounding.
func (s Span) Over() bool { return s.Excess > 1e-3 }

func (s Span) String() string {
	return fmt.Sprintf("%d admitted from %v to %v, %.2f over the limit", s.Cost, s.From, s.To, s.Excess)
}

// Bucket returns the span that comes closest to, or goes furthest over,
// burst + perSecond × its length.
func Bucket(admissions []Admission, perSecond, burst float64) Span {
	return worst(admissions, perSecond, burst, time.Duration(1<<62))
}

// Window returns the fullest span that is shorter than period.
func Window(admissions []Admission, period time.Duration, count int64) Span {
	return worst(admissions, 0, float64(count), period)
}

// worst tries every span that begins at a call and ends at a return. It takes
// the returns in order and keeps, for each possible beginning, the cost so far
// plus the refill before it.
func worst(admissions []Admission, perSecond, burst float64, longest time.Duration) Span {
	span := Span{Excess: -burst}
	calls := make([]time.Duration, len(admissions))
	for i, a := range admissions {
		calls[i] = a.Call
	}
	slices.Sort(calls)
	beginnings := newMaxTree(len(calls), func(i int) float64 { return perSecond * calls[i].Seconds() })
	after := func(t time.Duration) int { return sort.Search(len(calls), func(i int) bool { return calls[i] > t }) }
	byReturn := slices.SortedFunc(slices.Values(admissions), func(a, b Admission) int { return cmp.Compare(a.Return, b.Return) })
	for _, a := range byReturn {
		last := after(a.Call)
		beginnings.addBelow(last, float64(a.Cost))
		most, i := beginnings.max(after(a.Return-longest), last)
		if excess := most - perSecond*a.Return.Seconds() - burst; i >= 0 && excess > span.Excess {
			span = Span{calls[i], a.Return, int64(most - perSecond*calls[i].Seconds() + 0.5), excess}
		}
	}
	return span
}
