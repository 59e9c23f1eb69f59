package agent_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAnOptimisticKeyRefillsAtTheNewRateFromTheEdit(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 0/s, burst: 1, mode: optimistic}", func(t *testing.T, f *fleet) {
		h := f.hosts[0]
		require.Equal(t, 1, h.spend("r", "k", 1000))
		time.Sleep(news)
		f.edit("{name: r, limit: 10/s, burst: 1, mode: optimistic}")
		time.Sleep(200 * time.Millisecond)
		h.allowed("r", "k", 1)
	})
}
