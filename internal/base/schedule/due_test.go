package schedule_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/base/schedule"
)

func TestADueTicksAtTheEarliestTimeAndThenRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, due := time.Now(), schedule.NewDue(time.Hour)
		now := func() time.Duration { return time.Since(start) }
		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		time.AfterFunc(time.Second, func() {
			due.By(time.Minute)
			due.By(2 * time.Minute)
		})
		var ticks []time.Duration
		due.Run(ctx, now, func() {
			due.Clear()
			ticks = append(ticks, now())
		})
		require.Equal(t, []time.Duration{time.Minute}, ticks)
	})
}
