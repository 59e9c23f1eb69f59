package tokens_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/base/packing"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// midnight is the wall clock at time zero.
var midnight = time.Duration(time.Date(2030, time.March, 5, 0, 0, 0, 0, time.UTC).UnixNano())

func at(now time.Duration) tokens.Moment { return tokens.Moment{Now: now, Wall: midnight + now} }

func limitOf(t require.TestingT, yaml string) *rules.Limit {
	set, err := rules.Parse([]byte("rules: [{name: r, " + yaml + "}]"))
	require.NoError(t, err)
	return &set.Get("r").Limit
}

func full(limit *rules.Limit) *tokens.Pool {
	pool := new(tokens.Pool)
	pool.Fill(at(0), limit)
	return pool
}

type spend struct {
	when   time.Duration
	amount int64
}

// onTime returns the level of a pool that has heard of each spend as it happened.
func onTime(limit *rules.Limit, spends []*spend, now time.Duration) int64 {
	pool := full(limit)
	for _, s := range slices.SortedFunc(slices.Values(spends), func(a, b *spend) int { return cmp.Compare(a.when, b.when) }) {
		pool.Advance(at(s.when))
		pool.Charge(s.amount, s.when)
	}
	pool.Advance(at(now))
	return pool.Level()
}

func TestLateChargesLeaveThePoolJustBelowOneThatHeardOnTime(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := &rules.Limit{Burst: 100_000, Rate: rules.Rate{Tokens: rapid.Int64Range(1, 100_000).Draw(t, "rate"), Micros: 1e6}}
		pool := full(limit)
		pool.ExpectLateCharges()
		var now time.Duration
		var all []*spend
		var unreported [3][]*spend
		report := func(host int) {
			pool.Advance(at(now))
			for _, s := range unreported[host] {
				pool.Charge(s.amount, s.when)
			}
			unreported[host] = nil
		}
		for range rapid.IntRange(1, 30).Draw(t, "calls") {
			now += time.Duration(rapid.Int64Range(0, int64(50*time.Millisecond)).Draw(t, "gap"))
			host, s := rapid.IntRange(0, 2).Draw(t, "host"), &spend{now, rapid.Int64Range(1, 3000).Draw(t, "tokens")}
			all = append(all, s)
			unreported[host] = append(unreported[host], s)
			if rapid.Bool().Draw(t, "report") {
				report(rapid.IntRange(0, 2).Draw(t, "reporter"))
			}
		}
		for host := range unreported {
			report(host)
		}
		exact := onTime(limit, all, now)
		require.LessOrEqual(t, pool.Level(), exact)
		require.GreaterOrEqual(t, pool.Level(), exact-4, "each charge may lose a microsecond of refill")
	})
}

// A reservation counts when it was made, at its settled cost.
func TestAFullStrictLimitStillCountsATokenOfAnEarlierShare(t *testing.T) {
	pool := full(limitOf(t, "limit: 50/s, strict: true"))
	pool.Charge(50, 0)
	spent := 600 * time.Millisecond
	pool.Advance(at(spent))
	pool.ChargeToEmpty(at(spent), 1, spent)

	pool.Advance(at(time.Second))
	require.EqualValues(t, 49, pool.Level())
	pool.Advance(at(spent + time.Second))
	require.EqualValues(t, 50, pool.Level())
}

func TestARefundNeverGivesBackWhatTimeHas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := limitOf(t, rapid.SampledFrom([]string{"limit: 1000/hour", "limit: 1000/hour, strict: true", "quota: 1000/hour"}).Draw(t, "limit"))
		pool := full(limit)
		var now time.Duration
		var all []*spend
		for range 100 {
			now += time.Duration(rapid.Int64Range(0, int64(10*time.Minute)).Draw(t, "gap"))
			pool.Advance(at(now))
			if len(all) == 0 || rapid.Bool().Draw(t, "reserve") {
				s := &spend{now, rapid.Int64Range(0, pool.Level()).Draw(t, "estimate")}
				pool.Charge(s.amount, now)
				all = append(all, s)
				continue
			}
			s := all[len(all)-1-rapid.IntRange(0, min(len(all)-1, 10)).Draw(t, "reservation")]
			unused := rapid.Int64Range(0, s.amount).Draw(t, "unused")
			s.amount -= unused
			pool.Refund(at(now), unused, s.when-time.Duration(rapid.Int64Range(0, int64(time.Second)).Draw(t, "doubt")))
			require.LessOrEqual(t, pool.Level(), onTime(limit, all, now))
		}
	})
}

func TestALongCallOnABusyBucketGetsItsWholeRefund(t *testing.T) {
	pool := full(limitOf(t, "limit: 600000/min"))
	pool.ExpectLateCharges()
	pool.Charge(600_000, 0)
	for now := time.Second; now <= time.Minute; now += time.Second {
		pool.Advance(at(now))
		pool.Charge(10_000, now)
	}
	pool.Refund(at(time.Minute), 9000, 30*time.Second)
	require.EqualValues(t, 9000, pool.Level())
}

func TestWaitingAsLongAsAPoolSaysIsEnough(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kinds := []string{"limit: 1000/day", "limit: 1000/day, strict: true", "quota: 1000/day", "quota: 1000/month"}
		pool := full(limitOf(t, rapid.SampledFrom(kinds).Draw(t, "limit")))
		now := time.Duration(rapid.Int64Range(0, int64(48*time.Hour)).Draw(t, "now"))
		pool.Advance(at(now))
		pool.Charge(rapid.Int64Range(0, 20_000).Draw(t, "charge"), now)
		cost := rapid.Int64Range(1, 1000).Draw(t, "cost")
		wait := pool.Until(at(now), cost)
		if wait > time.Millisecond {
			pool.Advance(at(now + wait - time.Millisecond))
			require.Less(t, pool.Level(), cost, "the wait is too long")
		}
		pool.Advance(at(now + wait))
		require.GreaterOrEqual(t, pool.Level(), cost)
	})
}

func TestLoweringAndRestoringABurstMintsNothingAcrossFailovers(t *testing.T) {
	high, low := limitOf(t, "limit: 300/s, burst: 150"), limitOf(t, "limit: 300/s, burst: 60")
	rapid.Check(t, func(t *rapid.T) {
		pool, highest := full(high), full(high)
		var now time.Duration
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) {
				now += time.Duration(rapid.Int64Range(0, 100_000).Draw(t, "micros")) * time.Microsecond
				pool.Advance(at(now))
				highest.Advance(at(now))
			},
			"spend an old share": func(t *rapid.T) {
				amount := rapid.Int64Range(0, highest.Level()).Draw(t, "amount")
				pool.ChargeToEmpty(at(now), amount, now)
				highest.Charge(amount, now)
			},
			"lower":   func(*rapid.T) { pool.Edit(at(now), low) },
			"restore": func(*rapid.T) { pool.Edit(at(now), high) },
			"fail over": func(t *rapid.T) {
				var past tokens.Past
				pool.Snapshot(0, &past.Snapshot)
				pool.Fill(at(now), rapid.SampledFrom([]*rules.Limit{high, low}).Draw(t, "limit"))
				pool.Inherit(at(now), &past)
			},
			"": func(t *rapid.T) {
				require.GreaterOrEqual(t, pool.Level(), int64(0))
				if pool.Limit() == high {
					require.LessOrEqual(t, pool.Level(), highest.Level())
				}
			},
		})
	})
}

func TestAPoolIsTheSameOnceUnpacked(t *testing.T) {
	limits := rapid.Map(rapid.SampledFrom([]string{
		"limit: 100/s", "limit: 7/day", "quota: 50/day", "limit: 20/min, strict: true", "concurrency: 5",
	}), func(yaml string) *rules.Limit { return limitOf(t, yaml) })
	rapid.Check(t, func(t *rapid.T) {
		pool, now := full(limits.Draw(t, "limit")), time.Duration(0)
		amount := func() int64 { return rapid.Int64Range(1, 30).Draw(t, "amount") }
		span := func() time.Duration { return time.Duration(rapid.Int64Range(0, int64(time.Minute)).Draw(t, "span")) }
		t.Repeat(map[string]func(*rapid.T){
			"advance": func(*rapid.T) { now += span(); pool.Advance(at(now)) },
			"charge":  func(*rapid.T) { pool.Charge(amount(), now-span()) },
			"refund":  func(*rapid.T) { pool.Refund(at(now), amount(), now-span()) },
			"edit":    func(*rapid.T) { pool.Edit(at(now), limits.Draw(t, "to")) },
			"": func(*rapid.T) {
				writer := packing.Writer(nil)
				pool.Pack(&writer, pool.Limit())
				reader, unpacked := packing.Reader(writer.Bytes()), new(tokens.Pool)
				unpacked.Pack(&reader, pool.Limit())
				require.Equal(t, pool.Describe(), unpacked.Describe())
			},
		})
	})
}
