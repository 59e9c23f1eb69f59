package daemonapi

import (
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/edge"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
	"github.com/ration-limiter/ration/rules"
)

const (
	// MaxDuration bounds a timeout and the life of a reservation or permit.
	MaxDuration = 24 * time.Hour
	// MaxBatch is the most calls in one message of a Batch stream.
	MaxBatch = 1024
	// WindowBytes is the HTTP/2 flow-control window of both ends. Fixing it
	// stops the pings with which gRPC would measure one after every answer.
	WindowBytes = 1 << 20
)

// Millis rounds up, so that nobody is told to come back too early.
func Millis(d time.Duration) int64 { return edge.RoundUp(d, time.Millisecond) }

// Duration undoes Millis, and saturates.
func Duration(millis int64) time.Duration {
	if millis > edge.Never.Milliseconds() {
		return edge.Never
	}
	return time.Duration(max(millis, 0)) * time.Millisecond
}

// Decision is the message for d.
func Decision(d ration.Decision) *daemonv1.Decision {
	return &daemonv1.Decision{
		Allowed: d.Allowed, Rule: d.Rule, Remaining: d.Remaining, RetryAfterMs: Millis(d.RetryAfter),
		Outage: d.Outage, Shadowed: d.Shadowed,
	}
}

// FromDecision undoes Decision.
func FromDecision(d *daemonv1.Decision) ration.Decision {
	return ration.Decision{
		Allowed: d.GetAllowed(), Rule: d.GetRule(), Remaining: d.GetRemaining(), RetryAfter: Duration(d.GetRetryAfterMs()),
		Outage: d.GetOutage(), Shadowed: d.GetShadowed(),
	}
}

// Limit is the message for l.
func Limit(l rules.Limit) *daemonv1.Limit {
	return &daemonv1.Limit{
		Kind: l.Kind.String(), Burst: l.Burst, Tokens: l.Rate.Tokens, PeriodUs: l.Rate.Micros,
		Calendar: calendarName(l.Calendar.Unit), Timezone: l.Calendar.Zone, TargetLatencyUs: l.TargetLatency.Microseconds(),
	}
}

func calendarName(unit rules.CalendarUnit) string {
	if unit == 0 {
		return ""
	}
	return unit.String()
}

// FromLimit undoes Limit.
func FromLimit(l *daemonv1.Limit) rules.Limit {
	limit := rules.Limit{
		Burst:         l.GetBurst(),
		Rate:          rules.Rate{Tokens: l.GetTokens(), Micros: l.GetPeriodUs()},
		Calendar:      rules.Calendar{Zone: l.GetTimezone()},
		TargetLatency: time.Duration(l.GetTargetLatencyUs()) * time.Microsecond,
	}
	for kind := rules.Bucket; kind <= rules.Unlimited; kind++ {
		if kind.String() == l.GetKind() {
			limit.Kind = kind
		}
	}
	for unit := rules.Hour; unit <= rules.Month; unit++ {
		if unit.String() == l.GetCalendar() {
			limit.Calendar.Unit = unit
		}
	}
	return limit
}
