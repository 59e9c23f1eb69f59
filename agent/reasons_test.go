package agent_test

import (
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
)

// reasons counts asks by why they were made.
type reasons map[string]int64

// asksOf returns why the calls that work makes of a rule asked.
func (n *node) asksOf(rule string, work func()) reasons {
	before := n.stats(rule)
	work()
	after := n.stats(rule)
	var total int64
	for reason := range after.AskReasons {
		after.AskReasons[reason] -= before.AskReasons[reason]
		total += after.AskReasons[reason]
	}
	assert.Equal(n.t, after.Asked-before.Asked, total)
	maps.DeleteFunc(after.AskReasons, func(_ string, calls int64) bool { return calls == 0 })
	return after.AskReasons
}

func (n *node) asksOfOneCall(rule, key string, cost int64) reasons {
	return n.asksOf(rule, func() { n.allowed(rule, key, cost) })
}

// subscribe has every host call for quiet keys, for long enough to be given an allowance.
func (f *fleet) subscribe(rule string) {
	f.together(func(host int, n *node) int {
		for i := range 40 {
			n.try(rule, "quiet-"+strconv.Itoa(host)+"-"+strconv.Itoa(i), 1)
			time.Sleep(100 * time.Millisecond)
		}
		return 0
	})
}

func TestARuleThatCanHaveNoAllowancesSaysWhyItsCallsAsk(t *testing.T) {
	const list = `{name: strict, limit: 100/s, strict: true}, {name: quota, quota: 100/day}, {name: pool, concurrency: 5},
		{name: tiny, limit: 5/s}, {name: slow, limit: 50/day}`
	bothWays(t, 1, list, func(t *testing.T, f *fleet) {
		n := f.hosts[0]
		for rule, reason := range map[string]string{"strict": "strict", "quota": "quota", "tiny": "small_burst", "slow": "small_burst"} {
			assert.Equal(t, reasons{reason: 1}, n.asksOfOneCall(rule, "k", 1), rule)
			assert.EqualValues(t, reason, f.allowances(rule).State, rule)
		}
		assert.Equal(t, reasons{"concurrency": 1}, n.asksOf("pool", func() {
			_, err := n.Limiter("pool").Acquire(t.Context(), "k")
			require.NoError(t, err)
		}))
	})
}

func TestAProcessAsksAsNewUntilItHasAnAllowance(t *testing.T) {
	bothWays(t, 1, "{name: api, limit: 600/min}", func(t *testing.T, f *fleet) {
		n := f.hosts[0]
		asks := n.asksOf("api", func() { f.subscribe("api") })
		assert.Len(t, asks, 1)
		assert.InDelta(t, 23, asks["new_process"], 4)
		assert.Empty(t, n.asksOfOneCall("api", "k", 1))
	})
}

func TestASubscriberSaysWhyItsAllowanceDidNotPay(t *testing.T) {
	const list = "{name: api, limit: 600/min, overrides: [{key: vip, limit: 900/min}]}, {name: daily, quota: 100/day}"
	bothWays(t, 1, list, func(t *testing.T, f *fleet) {
		n := f.hosts[0]
		f.subscribe("api")
		assert.Equal(t, reasons{"override": 1}, n.asksOfOneCall("api", "vip", 1))
		assert.Equal(t, reasons{"other_key": 1}, n.asksOf("api", func() {
			_, err := n.AllowAll(t.Context(), agent.Check{Rule: "api", Key: "k", Cost: 1}, agent.Check{Rule: "daily", Key: "k", Cost: 1})
			require.NoError(t, err)
		}))
		assert.Equal(t, reasons{"allowance_used": 1}, n.asksOf("api", func() {
			require.NoError(t, n.Limiter("api").WaitN(t.Context(), "waited", 100))
		}))

		// The key is closed, though more than a tenth of it is left.
		assert.Equal(t, reasons{"allowance_used": 1}, n.asksOfOneCall("api", "low", 400))
		time.Sleep(news)
		assert.Equal(t, reasons{"near_limit": 1}, n.asksOfOneCall("api", "low", 1))
	})
}

func TestAKeyThatIsLowIsNearItsLimitWithoutAllowancesToo(t *testing.T) {
	direct(t, 1, "{name: api, limit: 600/min}", func(t *testing.T, f *fleet) {
		n := f.hosts[0]
		n.allowed("api", "k", 590)
		assert.Equal(t, reasons{"near_limit": 1}, n.asksOfOneCall("api", "k", 1))
	})
}

func TestABusyKeyAsksForWhatItsShareLacks(t *testing.T) {
	direct(t, 1, "{name: api, limit: 10000/s}", func(t *testing.T, f *fleet) {
		n := f.hosts[0]
		n.offer("api", "k", 100, time.Second)
		assert.Equal(t, reasons{"share_used": 1}, n.asksOfOneCall("api", "k", 5000))
	})
}

func TestTooManyHostsForTheBurstIsSeenOnBothSides(t *testing.T) {
	direct(t, 9, "{name: api, limit: 16/s}", func(t *testing.T, f *fleet) {
		f.subscribe("api")
		assert.Equal(t, reasons{"too_many_hosts": 1}, f.hosts[0].asksOfOneCall("api", "k", 1))

		status := f.allowances("api")
		assert.EqualValues(t, "too_many_hosts", status.State)
		assert.Equal(t, []int{9, 0}, []int{status.Subscribers, status.Served})
	})
}
