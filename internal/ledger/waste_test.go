package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Hosts' spends reach the pool late and out of order. A central bucket that saw
// each when it happened is the most that the pool may then hold.
func TestLateSpendsLeaveThePoolJustBelowACentralBucket(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const interval = protocol.DefaultInterval
		limit := &rules.Limit{Kind: rules.Bucket, Burst: 100_000, Rate: rules.Rate{Tokens: rapid.Int64Range(1, 100_000).Draw(t, "rate"), Micros: 1e6}}
		a := &account{limit: limit, pool: fullPool(moment{}, limit), shared: &shared{}}
		central := tokens.NewBucket(0, limit.Burst)
		var unreported [3][]protocol.Spend // Their ages are their times.
		report := func(now time.Duration, host int) {
			a.advance(moment{now: now})
			var amount int64
			for i := range unreported[host] {
				spend := &unreported[host][i]
				spend.Age, amount = now-spend.Age, amount+spend.Tokens
			}
			a.countSpent(amount, unreported[host], false)
			unreported[host] = nil
		}
		var now time.Duration
		calls := rapid.IntRange(1, 30).Draw(t, "calls")
		for range calls {
			now += time.Duration(rapid.Int64Range(0, int64(interval/2)).Draw(t, "gap"))
			host, amount := rapid.IntRange(0, 2).Draw(t, "host"), rapid.Int64Range(1, 3000).Draw(t, "tokens")
			central.Advance(now, limit.Rate, limit.Burst)
			central.Level -= amount
			unreported[host] = append(unreported[host], protocol.Spend{Age: now, Tokens: amount})
			if rapid.Bool().Draw(t, "report") {
				report(now, rapid.IntRange(0, 2).Draw(t, "reporter"))
			}
		}
		for host := range unreported {
			report(now, host)
		}
		require.LessOrEqual(t, a.pool.Level, central.Level)
		require.GreaterOrEqual(t, a.pool.Level, central.Level-int64(calls), "each spend may lose a token to rounding")
	})
}
