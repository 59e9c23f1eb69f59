package envelope_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/sim/envelope"
)

func TestWorstSpanMatchesBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		admissions := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) envelope.Admission {
			call := time.Duration(rapid.IntRange(0, 30).Draw(t, "call")) * time.Second
			took := time.Duration(rapid.IntRange(0, 3).Draw(t, "took")) * time.Second
			return envelope.Admission{Call: call, Return: call + took, Cost: rapid.Int64Range(1, 9).Draw(t, "cost")}
		}), 1, 25).Draw(t, "admissions")
		const perSecond, burst, period = 2, 5, 6 * time.Second
		bucket, window := float64(-burst), float64(-burst)
		for _, first := range admissions {
			for _, last := range admissions {
				var cost float64
				for _, a := range admissions {
					if a.Call >= first.Call && a.Return <= last.Return {
						cost += float64(a.Cost)
					}
				}
				length := last.Return - first.Call
				if cost > 0 {
					bucket = max(bucket, cost-burst-perSecond*length.Seconds())
				}
				if length < period {
					window = max(window, cost-burst)
				}
			}
		}
		require.InDelta(t, bucket, envelope.Bucket(admissions, perSecond, burst).Excess, 1e-6)
		require.InDelta(t, window, envelope.Window(admissions, period, burst).Excess, 1e-6)
	})
}

func TestJain(t *testing.T) {
	require.InDelta(t, 1, envelope.Jain([]int64{5, 5, 5}), 1e-9)
	require.InDelta(t, 0.25, envelope.Jain([]int64{8, 0, 0, 0}), 1e-9)
}
