package uplink

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/protocol"
)

func TestOnlyALargeFleetTakesTurnsToReturn(t *testing.T) {
	turn := func(position, count int) time.Duration {
		return turnOf([]protocol.Seat{{Position: position, Count: count}})
	}
	require.Zero(t, turnOf(nil))
	require.Zero(t, turn(freeSeats, 5000))
	require.Equal(t, 100*turnPerSeat, turn(freeSeats+100, 1000))
	require.InDelta(t, maxTurn, turn(protocol.MaxAgents-1, protocol.MaxAgents), float64(maxTurn/100))
	require.Zero(t, turn(1000, 0), "a seat that makes no sense")
	require.Zero(t, turnOf([]protocol.Seat{{Position: 4000, Count: 5000}, {Position: 1, Count: 2}}), "a process returns to its daemon alone")
}
