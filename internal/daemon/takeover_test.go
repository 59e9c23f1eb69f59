package daemon_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

// below starts a daemon, and waits until the leader answers it.
func below(t *testing.T, leader string) door {
	t.Helper()
	d := startHost(t, leader)
	d.expect(200, "wait", `{"rule": "fast"}`)
	d.awaitStatus(410, "renew", withID("1", ""))
	return d
}

func (d door) awaitStatus(status int, verb, body string) {
	d.t.Helper()
	require.Eventually(d.t, func() bool { return d.post(verb, body).status == status }, 20*time.Second, 10*time.Millisecond, "%s %s", verb, body)
}

const patientAcquire = `{"rule": "pool", "timeout_ms": 20000}`

func TestAPermitOutlivesItsDaemon(t *testing.T) {
	leader := leadertest.Start(t, testRules).Address
	first, other := below(t, leader), below(t, leader)
	id := first.expect(200, "acquire", patientAcquire).fields.ID
	first.Stop()
	other.expect(429, "acquire", `{"rule": "pool", "timeout_ms": 300}`)

	next := below(t, leader)
	next.awaitStatus(200, "renew", withID(id, ""))
	other.expect(429, "acquire", `{"rule": "pool", "timeout_ms": 300}`)

	next.expect(200, "release", withID(id, ""))
	other.expect(200, "acquire", patientAcquire)
	next.expect(200, "release", withID(id, ""))
	next.awaitStatus(410, "renew", withID(id, ""))
	next.expect(429, "acquire", `{"rule": "pool"}`)
}

func TestAPermitThatNobodyTakesOverEndsWithItsTTL(t *testing.T) {
	leader := leadertest.Start(t, testRules).Address
	first, next := below(t, leader), below(t, leader)
	id := first.expect(200, "acquire", `{"rule": "pool", "timeout_ms": 20000, "ttl_ms": 500}`).fields.ID
	first.Stop()
	next.expect(200, "acquire", patientAcquire)
	next.awaitStatus(410, "renew", withID(id, ""))
}

func TestAReservationIsSettledOnceAcrossDaemons(t *testing.T) {
	leader := leadertest.Start(t, testRules).Address
	first := below(t, leader)
	open := first.expect(200, "reserve", `{"rule": "plan", "cost": 40}`).fields.ID
	settled := first.expect(200, "reserve", `{"rule": "plan", "cost": 40}`).fields.ID
	first.expect(200, "settle", withID(settled, `, "cost": 30`))
	first.Stop()

	next := below(t, leader)
	next.awaitStatus(410, "settle", withID(settled, `, "cost": 30`))
	for range 2 {
		next.awaitStatus(200, "settle", withID(open, `, "cost": 10`))
	}
	next.Stop()

	last := below(t, leader)
	last.awaitStatus(410, "settle", withID(open, `, "cost": 10`))
	assert.EqualValues(t, 60, last.remaining("plan"))
}

func TestOnlyOneOfTwoLiveDaemonsSettlesAReservation(t *testing.T) {
	leader := leadertest.Start(t, testRules).Address
	doors := []door{below(t, leader), below(t, leader), below(t, leader)}
	const reservations = 5
	for range reservations {
		id := doors[0].expect(200, "reserve", `{"rule": "plan", "cost": 15}`).fields.ID
		doors[1].awaitStatus(200, "renew", withID(id, ""))
		var settling sync.WaitGroup
		var settled atomic.Int32
		for _, d := range doors {
			settling.Go(func() {
				if d.post("settle", withID(id, `, "cost": 10`)).status == 200 {
					settled.Add(1)
				}
			})
		}
		settling.Wait()
		require.LessOrEqual(t, settled.Load(), int32(1))
	}
}

func TestAPermitIsNotRenewedBeyondWhatTheLeaderKnows(t *testing.T) {
	leader := leadertest.Start(t, testRules)
	d := below(t, leader.Address)
	id := d.expect(200, "acquire", patientAcquire).fields.ID
	d.awaitStatus(200, "renew", withID(id, `, "ttl_ms": 60000`))
	leader.Kill()
	d.expect(503, "renew", withID(id, `, "ttl_ms": 120000`))
	d.awaitStatus(503, "renew", withID(id, ""))
	d.expect(200, "release", withID(id, ""))
}

func TestTwoDaemonsOfOneHostPassAPermitBackAndForth(t *testing.T) {
	leader := leadertest.Start(t, testRules).Address
	old, fresh := below(t, leader), below(t, leader)
	id := old.expect(200, "acquire", patientAcquire).fields.ID
	fresh.awaitStatus(200, "renew", withID(id, ""))
	old.awaitMetric("ration_daemon_holds 0")
	old.expect(429, "acquire", `{"rule": "pool", "timeout_ms": 300}`)

	old.awaitStatus(200, "renew", withID(id, ""))
	fresh.awaitMetric("ration_daemon_holds 0")
	old.expect(200, "release", withID(id, ""))
	fresh.expect(200, "acquire", patientAcquire)
}
