package agent_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
)

func (f *fleet) allowances(rule string) ledger.AllowanceStatus {
	return f.ledger.Allowances(f.now(), rule)
}

func TestTheLeaderSaysWhatHasBecomeOfARulesAllowances(t *testing.T) {
	direct(t, 2, "{name: api, limit: 600/min}, {name: loose, limit: 600/min, mode: optimistic}", func(t *testing.T, f *fleet) {
		assert.Equal(t, allowance.Optimistic, f.allowances("loose").State)
		assert.Equal(t, allowance.NoSubscribers, f.allowances("api").State)

		f.subscribe("api")
		book := allowance.Status{Subscribers: 2, Callers: 2, Cost: 1, Served: 2, Smallest: 8, Largest: 8}
		assert.Equal(t, ledger.AllowanceStatus{State: allowance.Granted, Status: book, Ceiling: 300}, f.allowances("api"))

		f.edit("{name: api, limit: 700/min}")
		assert.Equal(t, allowance.Edited, f.allowances("api").State)
		time.Sleep(2 * protocol.Heartbeat)
		assert.Equal(t, allowance.Granted, f.allowances("api").State)
	})
}

func TestAllowancesRestWhenAKeyCannotBeClosed(t *testing.T) {
	direct(t, 1, "{name: api, limit: 600/min, max_keys: 50}", func(t *testing.T, f *fleet) {
		f.subscribe("api")
		for key := range 60 {
			f.hosts[0].try("api", strconv.Itoa(key), 20)
		}
		assert.Equal(t, allowance.NoRoom, f.allowances("api").State)

		time.Sleep(30 * time.Second)
		status := f.allowances("api")
		assert.Equal(t, allowance.Resting, status.State)
		assert.InDelta(t, 30, status.Rest.Seconds(), 1)
	})
}

func TestTheLeaderCountsTheTokensThatNeededNoAsk(t *testing.T) {
	direct(t, 1, "{name: api, limit: 600/min}", func(t *testing.T, f *fleet) {
		n := f.hosts[0]
		f.subscribe("api")
		time.Sleep(20 * time.Second)
		assert.Zero(t, f.ledger.Lately(f.now(), "api"))
		before := f.ledger.Rules()[0]

		n.allowed("api", "in a slot", 2)
		n.allowed("api", "in an account", 8)
		n.allowed("api", "asked for", 30)
		time.Sleep(news)
		assert.Equal(t, ledger.Locality{Local: 10, Asked: 30}, f.ledger.Lately(f.now(), "api"))
		after := f.ledger.Rules()[0]
		assert.Equal(t, []int64{10, 40}, []int64{after.Local - before.Local, after.Admitted - before.Admitted})
	})
}

func TestExplainSaysWhetherAKeyIsOpen(t *testing.T) {
	direct(t, 1, "{name: api, limit: 600/min, overrides: [{key: vip, limit: 900/min}]}", func(t *testing.T, f *fleet) {
		want := func(key string, state ledger.KeyState, aside int64) {
			t.Helper()
			status := f.explain("api", key)
			assert.Equal(t, state, status.State)
			assert.Equal(t, aside, status.SetAside)
			assert.Equal(t, status.Level-aside, status.Reserve)
		}
		want("k", ledger.Uncovered, 0)
		f.subscribe("api")
		want("vip", ledger.Uncovered, 0)
		want("k", ledger.Open, 300)

		f.hosts[0].allowed("api", "k", 100)
		want("k", ledger.Open, 300)
		f.hosts[0].allowed("api", "k", 400)
		time.Sleep(news)
		want("k", ledger.Closed, 0)
		assert.Equal(t, 1, f.allowances("api").ClosedKeys)
	})
}

func TestExplainAllowsForTheSlotOfAKeyWithoutAnAccount(t *testing.T) {
	direct(t, 1, "{name: api, limit: 1/s, burst: 1000}", func(t *testing.T, f *fleet) {
		f.subscribe("api")
		time.Sleep(10 * time.Second)
		f.hosts[0].allowed("api", "k", 4)
		time.Sleep(news)
		require.Zero(t, f.ledger.Keys())
		assert.EqualValues(t, 996, f.explain("api", "k").Level)
		assert.Zero(t, f.ledger.Keys(), "explaining a key makes no account")
	})
}

func TestExplainShowsWhatADeadSubscriberHeldOfAKeyWithoutAnAccount(t *testing.T) {
	direct(t, 1, "{name: api, limit: 1000/day, overrides: [{key: vip, limit: 2000/day}]}", func(t *testing.T, f *fleet) {
		f.subscribe("api")
		f.hosts[0].cut.Store(true)
		time.Sleep(2 * protocol.Lease)

		unused := f.explain("api", "k")
		assert.Equal(t, []int64{992, 8}, []int64{unused.Level, unused.Withheld})
		assert.Zero(t, f.explain("api", "vip").Withheld)
		assert.EqualValues(t, 991, f.join().allowed("api", "k", 1).Remaining)
	})
}
