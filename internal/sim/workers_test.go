package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/sim/envelope"
)

func startFleet(t *testing.T, limit string, hosts, processes int) (*world, [][]*agent) {
	t.Helper()
	scenario, err := Row{Limit: limit}.Scenario(1)
	require.NoError(t, err)
	w := newWorld(1, scenario.Rules)
	return w, w.fleet(hosts, processes)
}

// work waits for cost again and again.
func work(a *agent, verb core.Verb, cost int64, then func(next func())) {
	a.wait(verb, protocol.Part{Key: protocol.Key{Rule: RuleName}, Cost: cost}, never, func(r result) {
		if r.Allowed {
			a.after(0, func() { then(func() { work(a, verb, cost, then) }) })
		}
	})
}

func TestWaitersUseTheLimitFairly(t *testing.T) {
	for _, c := range []struct {
		limit            string
		perSecond, burst float64
		hosts, processes int
		span             time.Duration
	}{
		{"limit: 1000/s", 1000, 1000, 8, 0, 10 * time.Second},
		{"limit: 1000/s", 1000, 1000, 4, 2, 10 * time.Second},
		{"limit: 200/s, burst: 1", 200, 1, 8, 0, 10 * time.Second},
		{"limit: 4/s", 4, 4, 20, 0, 2 * time.Minute},
		{"limit: 100/s", 100, 100, 50, 0, 30 * time.Second},
		{"limit: 100/s, strict: true", 100, 100, 8, 0, 30 * time.Second},
	} {
		t.Run(fmt.Sprintf("%s on %d hosts of %d processes", c.limit, c.hosts, c.processes), func(t *testing.T) {
			t.Parallel()
			w, fleet := startFleet(t, c.limit, c.hosts, c.processes)
			admitted := make([]int64, c.hosts)
			for i, callers := range fleet {
				for worker := range 1 + 3*i { // More workers must not win a host more.
					a := callers[worker%len(callers)]
					a.do(func() { work(a, core.Spend, 1, func(next func()) { admitted[i]++; next() }) })
				}
			}
			w.run(2500 * time.Millisecond) // The first burst goes to whoever comes first.
			clear(admitted)
			messages := w.messages
			w.run(c.span)
			var total int64
			for _, n := range admitted {
				total += n
			}
			t.Log(admitted, w.messages-messages)
			require.InEpsilon(t, c.perSecond*c.span.Seconds(), total, 0.01)
			require.GreaterOrEqual(t, envelope.Jain(admitted), 0.99)
		})
	}
}

func TestLargeWaiterIsNotStarvedByOtherHosts(t *testing.T) {
	w, fleet := startFleet(t, "limit: 1000/s", 4, 0)
	var large int
	for i, callers := range fleet {
		a, cost := callers[0], int64(1)
		if i == 0 {
			cost = 900
		}
		a.after(time.Duration(len(fleet)-i)*time.Second/4, func() {
			work(a, core.Spend, cost, func(next func()) {
				if i == 0 {
					large++
				}
				next()
			})
		})
	}
	w.run(21 * time.Second)
	require.GreaterOrEqual(t, large, 5, "a fair quarter of the limit pays for five")
}

func TestPermitsAreSharedFairlyAndLocally(t *testing.T) {
	const permits, hold, span = 40, 20 * time.Millisecond, 5 * time.Second
	w, fleet := startFleet(t, "concurrency: 40", 4, 0)
	done := make([]int64, len(fleet))
	for i, callers := range fleet {
		for a, workers := callers[0], 20+20*i; workers > 0; workers-- {
			a.do(func() {
				work(a, core.Acquire, 1, func(next func()) {
					a.after(hold, func() {
						a.release(protocol.Key{Rule: RuleName}, 0)
						done[i]++
						next()
					})
				})
			})
		}
	}
	w.run(time.Second)
	clear(done)
	messages := w.messages
	w.run(span)
	total := done[0] + done[1] + done[2] + done[3]
	t.Log(done, w.messages-messages)
	require.InEpsilon(t, permits*span/hold, total, 0.01)
	require.GreaterOrEqual(t, envelope.Jain(done), 0.99)
	require.Less(t, w.messages-messages, total/5)
}

// backend serves a fixed number of requests at a time, and queues the rest.
type backend struct {
	world         *world
	servers, busy int
	queue         []func()
	served        int
	latency       time.Duration
}

const serviceTime = 20 * time.Millisecond

func (b *backend) submit(done func()) {
	began := b.world.now
	b.queue = append(b.queue, func() {
		b.served, b.latency = b.served+1, b.latency+b.world.now-began
		done()
	})
	b.serve()
}

func (b *backend) serve() {
	for ; b.busy < b.servers && len(b.queue) > 0; b.queue = b.queue[1:] {
		done := b.queue[0]
		b.busy++
		b.world.after(b.world.between(serviceTime/2, serviceTime*3/2), func() {
			b.busy--
			done()
			b.serve()
		})
	}
}

func TestTargetLatencyFollowsABackendWhoseCapacityHalves(t *testing.T) {
	const target, settling, span = 2 * serviceTime, 5 * time.Second, 5 * time.Second
	w, fleet := startFleet(t, "concurrency: 500, target_latency: 40ms", 4, 0)
	b := &backend{world: w, servers: 20}
	offered := 10 * float64(b.servers) / serviceTime.Seconds()
	var arrive func()
	arrive = func() {
		w.after(time.Duration(w.rand.ExpFloat64()/offered*float64(time.Second)), arrive)
		a := fleet[w.rand.IntN(len(fleet))][0]
		a.do(func() {
			a.decide(core.Acquire, []protocol.Part{{Key: protocol.Key{Rule: RuleName}, Cost: 1}}, func(r result) {
				if acquired := a.clock(); r.Allowed {
					b.submit(func() { a.do(func() { a.release(protocol.Key{Rule: RuleName}, acquired) }) })
				}
			})
		})
	}
	arrive()
	for _, servers := range []int{20, 10, 20} {
		b.servers = servers
		w.run(settling)
		b.served, b.latency = 0, 0
		w.run(span)
		latency, possible := b.latency/time.Duration(b.served), float64(servers)*float64(span/serviceTime)
		t.Logf("%d servers: mean latency %v, %.1f%% of the possible throughput", servers, latency, 100*float64(b.served)/possible)
		require.InEpsilon(t, target, latency, 0.2)
		require.GreaterOrEqual(t, float64(b.served), 0.9*possible)
	}
}
