package tokens_test

import (
	"math"
	"math/big"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/testkit/draw"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const millennium = 1000 * 365 * 24 * 3600 * 1_000_000 // in microseconds

func drawRate(t *rapid.T) rules.Rate {
	micros := draw.UpTo(1, millennium).Draw(t, "micros")
	fastest := saturate(new(big.Int).Mul(big.NewInt(micros), big.NewInt(rules.MaxPerSecond/1_000_000)))
	return rules.Rate{Tokens: draw.UpTo(0, min(fastest, rules.MaxTokens)).Draw(t, "tokens"), Micros: micros}
}

func saturate(n *big.Int) int64 {
	if n.IsInt64() {
		return n.Int64()
	}
	return math.MaxInt64
}

func whole(n int64) *big.Rat { return big.NewRat(n, 1) }

func floor(r *big.Rat) int64 { return saturate(new(big.Int).Div(r.Num(), r.Denom())) }

func ceiling(r *big.Rat) int64 {
	n := new(big.Int).Div(new(big.Int).Neg(r.Num()), r.Denom())
	return saturate(n.Neg(n))
}

func times(a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(a, b) }

func TestArithmeticIsExactOrSaturates(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b, c := draw.UpTo(0, math.MaxInt64).Draw(t, "a"), draw.UpTo(0, math.MaxInt64).Draw(t, "b"), draw.UpTo(1, math.MaxInt64).Draw(t, "c")
		require.Equal(t, floor(times(whole(a), big.NewRat(b, c))), tokens.MulDiv(a, b, c))
		require.Equal(t, floor(new(big.Rat).Add(whole(a), whole(b))), tokens.Add(a, b))
		require.Equal(t, b-a, tokens.Add(-a, b))
		require.Equal(t, min(floor(times(big.NewRat(a, c), whole(1e15))), tokens.MaxShareRate), tokens.RateOf(a, time.Duration(c)))
		rate := drawRate(t)
		require.Equal(t, floor(times(big.NewRat(rate.Tokens, rate.Micros), whole(1e12))), tokens.ShareRate(rate))
	})
}

func TestABucketCountsAsExactFractionsDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate, burst := drawRate(t), draw.UpTo(1, rules.MaxTokens).Draw(t, "burst")
		perMicro, exact := big.NewRat(rate.Tokens, rate.Micros), whole(burst)
		latest := time.Second
		bucket := tokens.NewBucket(latest, burst)
		t.Repeat(map[string]func(*rapid.T){
			"advance": func(t *rapid.T) {
				now := latest + time.Duration(draw.UpTo(0, int64(tokens.Forever-latest)/8).Draw(t, "span"))
				bucket.Advance(now, rate, burst)
				if exact.Add(exact, times(perMicro, whole(now.Microseconds()-latest.Microseconds()))); exact.Cmp(whole(burst)) > 0 {
					exact = whole(burst)
				}
				latest = now
			},
			"go back in time": func(t *rapid.T) {
				bucket.Advance(time.Duration(rapid.Int64Range(0, int64(latest)).Draw(t, "now")), rate, burst)
			},
			"spend": func(t *rapid.T) {
				cost := min(draw.UpTo(1, rules.MaxTokens).Draw(t, "cost"), bucket.Level+10*burst)
				bucket.Level -= cost
				exact.Sub(exact, whole(cost))
			},
			"ask when": func(t *rapid.T) {
				level := draw.UpTo(1, burst).Draw(t, "level")
				want := tokens.Forever
				if missing := new(big.Rat).Sub(whole(level), exact); missing.Sign() <= 0 {
					want = 0
				} else if rate.Tokens > 0 {
					want = time.Duration(floor(times(whole(ceiling(missing.Quo(missing, perMicro))), whole(1000))))
				}
				require.Equal(t, want, bucket.Until(level, rate))
			},
			"store and restore": func(t *rapid.T) {
				restored := tokens.NewBucket(latest, bucket.Level)
				restored.SetProgress(bucket.Progress(rate), rate)
				require.GreaterOrEqual(t, restored.Until(burst, rate), bucket.Until(burst, rate), "storing must not mint")
			},
			"": func(t *rapid.T) {
				require.Equal(t, floor(exact), bucket.Level)
				require.Equal(t, ceiling(exact), bucket.Ceiling())
			},
		})
	})
}

func TestARefundKeepsNoPartOfATokenThatHasRefilled(t *testing.T) {
	twoASecond := rules.Rate{Tokens: 2, Micros: time.Second.Microseconds()}
	bucket := tokens.NewBucket(0, 0)
	bucket.Refund(1, time.Second, twoASecond, 2)
	require.Equal(t, 500*time.Millisecond, bucket.Until(1, twoASecond))
	bucket.Refund(1, 200*time.Millisecond, twoASecond, 2)
	require.Equal(t, 200*time.Millisecond, bucket.Until(1, twoASecond))
	bucket.Refund(5, 0, twoASecond, 2)
	require.EqualValues(t, 2, bucket.Level)
}
