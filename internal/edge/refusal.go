// Package edge holds what the middleware and the daemon both do where a
// request arrives: name its client, and word a refusal.
package edge

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/rules"
)

const (
	// Never is the RetryAfter of a call that its limit will never admit.
	Never time.Duration = math.MaxInt64
	// maxFieldInteger is the largest integer in a structured header field.
	maxFieldInteger = 999_999_999_999_999
)

// SetHeaders describes a decision as draft-ietf-httpapi-ratelimit-headers
// does. A refusal also gets Retry-After, of a second at least, if waiting helps.
func SetHeaders(header http.Header, rule string, decision ration.Decision) {
	field := strconv.Quote(rule) + ";r=" + fieldInteger(decision.Remaining)
	if !decision.Allowed && decision.RetryAfter != Never {
		seconds := fieldInteger(max(RoundUp(decision.RetryAfter, time.Second), 1))
		header.Set("Retry-After", seconds)
		field += ";t=" + seconds
	}
	header.Add("RateLimit", field)
}

// SetPolicy describes a limit in the same draft's RateLimit-Policy.
func SetPolicy(header http.Header, rule string, limit rules.Limit) {
	var terms string
	switch limit.Kind {
	case rules.Bucket, rules.Strict:
		tokens, seconds := InWholeSeconds(limit.Rate)
		terms = ";q=" + fieldInteger(tokens) + ";w=" + fieldInteger(seconds)
	case rules.Quota:
		terms = ";q=" + fieldInteger(limit.Burst)
	case rules.Concurrency:
		terms = ";q=" + fieldInteger(limit.Burst) + `;qu="concurrent-requests"`
	case rules.Unlimited:
		return
	}
	header.Add("RateLimit-Policy", strconv.Quote(rule)+terms)
}

// RoundUp counts the units that cover d.
func RoundUp(d, unit time.Duration) int64 {
	count := int64(d / unit)
	if d%unit > 0 {
		count++
	}
	return count
}

// InWholeSeconds restates a rate over the shortest multiple of its period that
// is a whole number of seconds.
func InWholeSeconds(rate rules.Rate) (tokens, seconds int64) {
	const second = int64(time.Second / time.Microsecond)
	divisor := second
	for rest := rate.Micros % second; rest != 0; {
		divisor, rest = rest, divisor%rest
	}
	periods := second / divisor
	return min(rate.Tokens, maxFieldInteger/periods) * periods, rate.Micros / divisor
}

func fieldInteger(n int64) string {
	return strconv.FormatInt(min(max(n, 0), maxFieldInteger), 10)
}
