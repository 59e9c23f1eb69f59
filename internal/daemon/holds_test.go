package daemon_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/daemon"
)

func withID(id, rest string) string { return fmt.Sprintf(`{"id": %q%s}`, id, rest) }

func (d door) awaitMetric(line string) {
	d.t.Helper()
	require.Eventually(d.t, func() bool { return strings.Contains(d.metrics(), "\n"+line+"\n") }, 10*time.Second, 5*time.Millisecond, line)
}

func TestARetriedSettleCountsOnce(t *testing.T) {
	d := start(t, daemon.Config{})
	id := d.expect(200, "reserve", `{"rule": "api", "cost": 8}`).fields.ID
	assert.Empty(t, d.expect(429, "reserve", `{"rule": "api", "cost": 8}`).fields.ID)
	d.expect(400, "settle", withID(id, `, "cost": -1`))
	d.expect(400, "release", withID(id, ""))

	var retries sync.WaitGroup
	for range 8 {
		retries.Go(func() { assert.Equal(t, 200, d.post("settle", withID(id, `, "cost": 5`)).status) })
	}
	retries.Wait()
	d.expect(409, "settle", withID(id, `, "cost": 1`))
	assert.EqualValues(t, 5, d.remaining("api"))
}

func TestAnAbandonedReservationKeepsItsEstimate(t *testing.T) {
	d := start(t, daemon.Config{})
	id := d.expect(200, "reserve", `{"rule": "api", "cost": 8, "ttl_ms": 1}`).fields.ID
	d.awaitMetric("ration_daemon_holds_expired_total 1")
	d.expect(410, "settle", withID(id, `, "cost": 1`))
	assert.EqualValues(t, 2, d.remaining("api"))
}

func TestReleasingTwiceFreesOnePermit(t *testing.T) {
	d := start(t, daemon.Config{})
	id := d.expect(200, "acquire", `{"rule": "pool"}`).fields.ID
	d.expect(429, "acquire", `{"rule": "pool"}`)
	d.expect(429, "acquire", `{"rule": "pool", "timeout_ms": 10}`)
	d.expect(400, "settle", withID(id, `, "cost": 1`))
	d.expect(200, "release", withID(id, ""))
	d.expect(200, "acquire", `{"rule": "pool"}`)
	d.expect(200, "release", withID(id, ""))
	d.expect(429, "acquire", `{"rule": "pool"}`)
}

func TestAVanishedHoldersPermitGoesToAWaiter(t *testing.T) {
	d := start(t, daemon.Config{})
	id := d.expect(200, "acquire", `{"rule": "pool", "ttl_ms": 20}`).fields.ID
	d.expect(200, "acquire", `{"rule": "pool", "timeout_ms": 10000}`)
	d.expect(410, "renew", withID(id, ""))
}

func TestWaitersAreBounded(t *testing.T) {
	d := start(t, daemon.Config{MaxWaiters: 1})
	id := d.expect(200, "acquire", `{"rule": "pool"}`).fields.ID
	var waiter sync.WaitGroup
	defer waiter.Wait()
	waiter.Go(func() { assert.Equal(t, 200, d.post("acquire", `{"rule": "pool", "timeout_ms": 10000}`).status) })
	d.awaitMetric("ration_daemon_waiters 1")
	assert.Contains(t, d.expect(503, "wait", `{"rule": "api"}`).fields.Error, "waiting already")
	d.expect(200, "release", withID(id, ""))
}

func TestOneRuleCannotTakeAllTheHolds(t *testing.T) {
	d := start(t, daemon.Config{MaxHolds: 4})
	d.expect(200, "reserve", `{"rule": "api"}`)
	d.expect(200, "reserve", `{"rule": "api"}`)
	d.expect(503, "reserve", `{"rule": "api"}`)
	assert.EqualValues(t, 8, d.remaining("api"))
	d.expect(200, "acquire", `{"rule": "pool"}`)
}
