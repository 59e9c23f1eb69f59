package backoff_test

import (
	"context"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ration-limiter/ration/backoff"
)

func timed(t *testing.T, wait func(context.Context) error) time.Duration {
	t.Helper()
	start := time.Now()
	require.NoError(t, wait(t.Context()))
	return time.Since(start)
}

func TestWaitsFillADoublingRangeUpToMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits [16][]time.Duration
		for range 300 {
			retries := backoff.Policy{}.Start()
			for i := range waits {
				waits[i] = append(waits[i], timed(t, retries.Wait))
			}
		}
		for i, seen := range waits {
			ceiling := min(backoff.DefaultBase<<i, backoff.DefaultMax)
			shortest, longest := ceiling, time.Duration(0)
			for _, wait := range seen {
				shortest, longest = min(shortest, wait), max(longest, wait)
			}
			assert.Less(t, shortest, ceiling/10, "retry %d", i)
			assert.Greater(t, longest, ceiling*9/10, "retry %d", i)
			assert.LessOrEqual(t, longest, ceiling, "retry %d", i)
		}
	})
}

func TestProgressRemovesOneWaitAndStartsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retries := backoff.Policy{Attempts: 11}.Start()
		for range 10 {
			timed(t, retries.Wait)
		}
		retries.Progress()
		assert.Zero(t, timed(t, retries.Wait))
		assert.LessOrEqual(t, timed(t, retries.Wait), backoff.DefaultBase)
	})
}

func TestTheServersTimeIsHonoured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		atLeast := timed(t, func(ctx context.Context) error { return backoff.Policy{}.Start().WaitAtLeast(ctx, time.Minute) })
		assert.GreaterOrEqual(t, atLeast, time.Minute)
		assert.LessOrEqual(t, atLeast, time.Minute+backoff.DefaultBase)
		exactly := timed(t, func(ctx context.Context) error { return backoff.Policy{}.Start().WaitExactly(ctx, time.Minute) })
		assert.Equal(t, time.Minute, exactly)
	})
}

func TestGivingUpTakesNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		soon, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for reason, err := range map[string]error{
			"after 1 attempts": backoff.Policy{Attempts: 1}.Start().Wait(t.Context()),
			"maximum of 5m":    backoff.Policy{}.Start().WaitAtLeast(t.Context(), math.MaxInt64),
			"deadline":         backoff.Policy{}.Start().WaitAtLeast(soon, time.Second),
		} {
			require.ErrorIs(t, err, backoff.ErrGaveUp)
			require.ErrorContains(t, err, reason)
		}
		assert.Zero(t, time.Since(start))
	})
}

func TestCancellingEndsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, backoff.Policy{}.Start().WaitExactly(ctx, time.Minute), context.Canceled)
	})
}

func TestABudgetKeepsRetriesToATenthOfCalls(t *testing.T) {
	policy := backoff.Policy{Budget: &backoff.Budget{}}
	retried := 0
	for range 1001 {
		for retries := policy.Start(); retries.WaitExactly(t.Context(), 0) == nil; {
			retried++
		}
	}
	assert.Equal(t, 10+100, retried)
}

func TestRetryAfter(t *testing.T) {
	const date = "Sun, 06 Nov 1994 08:49:37 GMT"
	for value, want := range map[string]time.Duration{
		"0":                             0,
		" 120 ":                         2 * time.Minute,
		"99999999999999999999999":       math.MaxInt64,
		"Sun, 06 Nov 1994 08:50:07 GMT": 30 * time.Second,
		"Sun, 06 Nov 1994 08:00:00 GMT": 0,
	} {
		wait, ok := backoff.RetryAfter(http.Header{"Retry-After": {value}, "Date": {date}})
		assert.True(t, ok, value)
		assert.Equal(t, want, wait, value)
	}
	for _, value := range []string{"", "-1", "soon"} {
		_, ok := backoff.RetryAfter(http.Header{"Retry-After": {value}})
		assert.False(t, ok, value)
	}
}

func TestPushback(t *testing.T) {
	plain := status.New(codes.ResourceExhausted, "slow down")
	detailed, err := plain.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second)})
	require.NoError(t, err)

	wait, ok := backoff.Pushback(detailed.Err(), nil)
	assert.True(t, ok)
	assert.Equal(t, time.Second, wait)

	wait, ok = backoff.Pushback(detailed.Err(), metadata.Pairs(backoff.PushbackTrailer, "250"))
	assert.True(t, ok)
	assert.Equal(t, 250*time.Millisecond, wait, "the trailer wins")

	_, ok = backoff.Pushback(detailed.Err(), metadata.Pairs(backoff.PushbackTrailer, "-1"))
	assert.False(t, ok, "the server forbids a retry")
	_, ok = backoff.Pushback(plain.Err(), nil)
	assert.False(t, ok)
}
