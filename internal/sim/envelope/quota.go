package envelope

import (
	"time"

	"github.com/ration-limiter/ration/rules"
)

// Quota returns the fullest of a quota's periods. start is the wall clock at time
// zero. A call that was under way when the calendar turned counts in neither period.
func Quota(admissions []Admission, limit rules.Limit, start time.Time) Span {
	end := func(at time.Duration) time.Duration { return limit.Calendar.End(start.Add(at)).Sub(start) }
	periods := map[time.Duration]Span{}
	var fullest Span
	for _, a := range admissions {
		turn := end(a.Call)
		if a.Return >= turn {
			continue
		}
		span, seen := periods[turn]
		if !seen {
			span.From = a.Call
		}
		span = Span{From: min(span.From, a.Call), To: max(span.To, a.Return), Cost: span.Cost + a.Cost}
		periods[turn] = span
		if span.Cost > fullest.Cost {
			fullest = span
		}
	}
	fullest.Excess = float64(fullest.Cost - limit.Burst)
	return fullest
}
