package leader

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
)

const (
	// busyLag is the wait for a core from which reports take turns.
	busyLag = 10 * time.Millisecond
	// yieldEvery is how long reports run before they give way. A long job, such
	// as a checkpoint or a scrape, keeps the core for 10 ms each time.
	yieldEvery = 10 * time.Millisecond
	// steadyAge is how long asks wait at an overloaded leader: long enough that
	// the core is never idle, and so short that few are late after a pause.
	steadyAge = 60 * time.Millisecond
	// staleAsk is the age at which an ask's caller is about to give up.
	staleAsk = 200 * time.Millisecond
	// deadMargin after its timeout it surely has, though its clock be slow. Tokens
	// admitted to it would be lost.
	deadMargin = 40 * time.Millisecond
	// noMaxAsks is where the limit on an agent's unanswered asks ends. It is about
	// what one stream can hold.
	noMaxAsks = 4 * protocol.MaxItems
	// fastestGrowth is what that limit is multiplied by when asks do not wait.
	fastestGrowth = 1.125
	// intervalPerAgent keeps routine reports to 5,000 a second, a fifth of a core.
	intervalPerAgent = 200 * time.Microsecond
)

// governor keeps an overloaded leader well-conditioned. As the wait for a core
// grows, reports take turns, so that agents are served alike and their batches
// grow, and the interval lengthens.
//
// Reading an ask costs a good part of answering it, so the excess must not be
// sent at all. Every agent gets the same limit on its unanswered asks, which
// makes the queue just so long that they wait for steadyAge. Only what is too
// old all the same, as when the load leaps, is shed.
//
// Waiting for a turn parks a goroutine. That keeps Go's run queue short, and so
// the election's renewals on time, however many agents have something to say.
type governor struct {
	turns chan struct{}
	lag   atomic.Int64
	// yieldAt is when, from epoch, a turn next gives way to other work.
	epoch   time.Time
	yieldAt atomic.Int64

	// routine is set while few reports carry asks. Holding those back would free
	// nothing, so they are answered while anybody may be waiting.
	routine atomic.Bool
	// maxAsks is each agent's limit, or 0 if there is none.
	maxAsks atomic.Int64

	reports, asks, shed atomic.Int64
	// ages adds up how old the asks since the last measure were.
	ages atomic.Int64

	// measuring guards the rest: the counts at the last measure, and maxAsks unrounded.
	measuring             sync.Mutex
	seenReports, seenAsks int64
	exactMaxAsks          float64
}

func newGovernor() *governor {
	return &governor{epoch: time.Now(), turns: make(chan struct{}, runtime.GOMAXPROCS(0)), exactMaxAsks: noMaxAsks}
}

func (g *governor) busy() bool { return g.lag.Load() > int64(busyLag) }

func (g *governor) takeTurn() {
	g.turns <- struct{}{}
	if int64(time.Since(g.epoch)) >= g.yieldAt.Load() {
		// Everything else that can run goes first; other reports then queue behind this one.
		runtime.Gosched()
		g.yieldAt.Store(int64(time.Since(g.epoch) + yieldEvery))
	}
}

func (g *governor) endTurn() { <-g.turns }

// measure samples the wait for a turn, and returns the interval that suits it.
func (g *governor) measure(agents int) time.Duration {
	asked := time.Now()
	runtime.Gosched()
	g.takeTurn()
	g.endTurn()
	lag := (3*time.Duration(g.lag.Load()) + time.Since(asked)) / 4
	g.lag.Store(int64(lag))
	g.fitMaxAsks()
	return max(protocol.DefaultInterval, time.Duration(agents)*intervalPerAgent, 4*lag)
}

// fitMaxAsks moves the limit towards the one at which asks wait for steadyAge.
func (g *governor) fitMaxAsks() {
	g.measuring.Lock()
	defer g.measuring.Unlock()
	reports, asks := g.reports.Load()-g.seenReports, g.asks.Load()-g.seenAsks
	g.seenReports += reports
	g.seenAsks += asks
	g.routine.Store(2*asks < reports)
	ages := g.ages.Swap(0)

	growth := fastestGrowth
	if g.busy() && !g.routine.Load() && ages > 0 {
		// Ages are in proportion to the limit, but follow it late, so it goes half of the way.
		meanAge := float64(ages) / float64(max(asks, 1))
		growth = min(math.Sqrt(float64(steadyAge)/meanAge), fastestGrowth)
	}
	g.exactMaxAsks = min(max(g.exactMaxAsks*growth, 1), noMaxAsks)
	if g.exactMaxAsks == noMaxAsks {
		g.maxAsks.Store(0)
	} else {
		g.maxAsks.Store(int64(g.exactMaxAsks))
	}
}

// admit counts a report, tells its agent how much it may ask, and sheds its asks
// if they are stale. Usage is never shed.
func (g *governor) admit(link *session.Link, report *protocol.Report, now time.Duration, busy bool) {
	age := link.Age(now, report)
	boundedAge := min(age, protocol.MaxBlock)
	g.reports.Add(1)
	g.asks.Add(int64(len(report.Asks)))
	g.ages.Add(int64(len(report.Asks)) * int64(boundedAge))
	link.SetMaxAsks(int(g.maxAsks.Load()))
	switch {
	case busy && !g.routine.Load() && age > staleAsk:
		g.shedAsks(link, report, boundedAge-rand.N(boundedAge/2)) // so that agents do not all return together
	case age > protocol.AskTimeout(report.RoundTrip)+deadMargin:
		g.shedAsks(link, report, 0)
	}
}

// shedAsks keeps only the asks that are prepared to queue.
func (g *governor) shedAsks(link *session.Link, report *protocol.Report, block time.Duration) {
	asks, kept := report.Asks, 0
	for i := range asks {
		if asks[i].Patience > 0 {
			asks[kept], asks[i] = asks[i], asks[kept]
			kept++
		}
	}
	report.Asks = asks[:kept]
	g.shed.Add(int64(len(asks) - kept))
	link.Shed(asks[kept:], block)
}
