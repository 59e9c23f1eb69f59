package backoff

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// PushbackTrailer is the gRPC trailer in which a server says when to retry.
const PushbackTrailer = "grpc-retry-pushback-ms"

// RetryAfter reads a response's Retry-After header, in seconds or as a date. A
// date counts from the response's own Date, so the clocks need not agree.
func RetryAfter(header http.Header) (wait time.Duration, ok bool) {
	value := strings.TrimSpace(header.Get("Retry-After"))
	if wait, ok := parseCount(value, time.Second); ok {
		return wait, true
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(at.Sub(now), 0), true
}

// Pushback reads when a failed gRPC call may be retried, from its trailer or
// else the error's RetryInfo. It is not ok if the server named no time, or
// forbade a retry with a negative or malformed trailer.
func Pushback(err error, trailer metadata.MD) (wait time.Duration, ok bool) {
	if values := trailer.Get(PushbackTrailer); len(values) > 0 {
		wait, ok = parseCount(values[0], time.Millisecond)
		return wait, ok && len(values) == 1
	}
	for _, detail := range status.Convert(err).Details() {
		if info, isRetry := detail.(*errdetails.RetryInfo); isRetry {
			return max(info.GetRetryDelay().AsDuration(), 0), true
		}
	}
	return 0, false
}

// parseCount reads a whole number of units, and saturates.
func parseCount(text string, unit time.Duration) (time.Duration, bool) {
	count, err := strconv.ParseUint(text, 10, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, false
	}
	if count > uint64(math.MaxInt64/unit) {
		return math.MaxInt64, true
	}
	return time.Duration(count) * unit, true
}
