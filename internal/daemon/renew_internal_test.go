package daemon

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	"github.com/ration-limiter/ration/internal/protocol"
)

var anyone = access.Identity{Role: access.Use}

func newTestHolds() *holds {
	return newHolds(10, core.New(0, core.Config{}).Tickets(), func() time.Duration { return 0 })
}

func TestRenewingPutsOffExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table, released := newTestHolds(), make(chan time.Time, 1)
		permit := agent.NewPermit(agent.Decision{Allowed: true}, func() { released <- time.Now() })
		id, start := parseID(table.add(&hold{permit: permit, ticket: core.Ticket{TTL: time.Minute}})), time.Now()
		for _, ttl := range []time.Duration{0, time.Hour, 0} {
			time.Sleep(59 * time.Second)
			require.NoError(t, table.renew(anyone, id, ttl))
		}
		assert.Equal(t, 3*59*time.Second+time.Hour, (<-released).Sub(start))
	})
}

func TestAForgottenSettleStillCountsOnce(t *testing.T) {
	table, settles := newTestHolds(), 0
	settleOne := func() protocol.TicketID {
		reservation := agent.NewReservation(agent.Decision{Allowed: true}, func(int64) error { settles++; return nil })
		id := parseID(table.add(&hold{reservation: reservation, ticket: core.Ticket{TTL: time.Hour}}))
		require.NoError(t, table.settle(anyone, id, 1))
		return id
	}
	oldest := settleOne()
	for range rememberedSettles {
		settleOne()
	}
	require.ErrorIs(t, table.settle(anyone, oldest, 1), daemonapi.ErrExpired)
	assert.Equal(t, rememberedSettles+1, settles)
	assert.Len(t, table.settled, rememberedSettles)
}
