package agent_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNoSequenceOfCallsAndChangesMintsOrLosesAToken(t *testing.T) {
	const limit = 2000
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			eachKind(t, 3, limit, func(t *testing.T, f *fleet, rule func(int) string) {
				random, spent := rand.New(rand.NewPCG(seed, 0)), 0
				for range 25 {
					i, cost := random.IntN(len(f.hosts)), 1+random.IntN(40)
					h := f.hosts[i]
					switch random.IntN(9) {
					case 0:
						f.failOver()
					case 1:
						require.NoError(t, h.Close())
						f.hosts[i] = f.join()
						time.Sleep(news)
					case 2:
						f.edit(rule(limit + random.IntN(limit)))
					case 3:
						require.NoError(t, h.Limiter("r").Charge(t.Context(), "k", int64(cost)))
						spent += cost
					case 4:
						reservation, err := h.Limiter("r").Reserve(t.Context(), "k", int64(2*cost))
						require.NoError(t, err)
						require.True(t, reservation.Allowed)
						require.NoError(t, reservation.Settle(int64(cost)))
						time.Sleep(news) // A refund that the dying leader may have counted is dropped.
						spent += cost
					case 5:
						time.Sleep(time.Duration(cost) * 20 * time.Millisecond)
					default:
						require.Equal(t, cost, h.spend("r", "k", cost))
						spent += cost
					}
				}
				time.Sleep(news)
				f.edit(rule(spent + 50))
				require.Equal(t, 50, f.hosts[0].drain("r", "k")+f.hosts[1].drain("r", "k")+f.hosts[2].drain("r", "k"))
			})
		})
	}
}
