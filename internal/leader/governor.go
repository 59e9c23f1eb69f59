package leader

import (
	"math/rand/v2"
	"runtime"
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
	// staleAsk is the age at which an ask's caller is about to give up.
	staleAsk = 200 * time.Millisecond
	// deadMargin after its timeout it surely has, though its clock be slow. Tokens
	// admitted to it would be lost.
	deadMargin = 40 * time.Millisecond
	// minBlock is how long a hiccup makes an agent hold back its asks.
	minBlock = 50 * time.Millisecond
	// Once asks have gone stale, a report older than lateAsk loses one ask. That
	// tells its agent to hold back while the rest can still be answered in time.
	lateAsk = 20 * time.Millisecond
	// steadyLag is the wait at which the length of that hold aims: the core is
	// never idle, and few asks are late.
	steadyLag = 50 * time.Millisecond
	// intervalPerAgent keeps routine reports to 5,000 a second, a fifth of a core.
	intervalPerAgent = 200 * time.Microsecond
)

// governor keeps an overloaded leader well-conditioned. As the wait for a core
// grows, reports take turns, so that agents are served alike and their batches
// grow; the interval lengthens; and asks too old to be of use are shed.
// Shedding has a cost too, so a shed agent is told to hold back, for longer
// while the overload lasts.
//
// Waiting for a turn parks a goroutine. That keeps Go's run queue short, and so
// the election's renewals on time, however many agents have something to say.
type governor struct {
	turns chan struct{}
	lag   atomic.Int64
	// yieldAt is when, from epoch, a turn next gives way to other work.
	epoch   time.Time
	yieldAt atomic.Int64
	// extraBlock is added to minBlock. wentStale is set if any ask did since the last measure.
	extraBlock atomic.Int64
	wentStale  atomic.Bool

	// routine is set while few reports carry asks. Shedding those would free
	// nothing, so they are answered while anybody may be waiting.
	routine atomic.Bool

	reports, asks, shed atomic.Int64
	// seenReports and seenAsks are the counts at the last measure.
	seenReports, seenAsks atomic.Int64
}

func newGovernor() *governor {
	return &governor{epoch: time.Now(), turns: make(chan struct{}, runtime.GOMAXPROCS(0))}
}

func (g *governor) busy() bool { return g.lag.Load() > int64(busyLag) }

func (g *governor) block() time.Duration { return minBlock + time.Duration(g.extraBlock.Load()) }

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
	reports, asks := g.reports.Load(), g.asks.Load()
	g.routine.Store(2*(asks-g.seenAsks.Swap(asks)) < reports-g.seenReports.Swap(reports))
	block := g.block()
	switch {
	case g.wentStale.Swap(false):
		block += block / 2
	case block > minBlock && lag > steadyLag && !g.routine.Load():
		block += block / 16
	default:
		block -= block / 16
	}
	g.extraBlock.Store(int64(min(max(block, minBlock), protocol.MaxBlock) - minBlock))
	return max(protocol.DefaultInterval, time.Duration(agents)*intervalPerAgent, 4*lag)
}

// admit counts a report and sheds its asks if they are stale. Usage is never shed.
func (g *governor) admit(link *session.Link, report *protocol.Report, now time.Duration, busy bool) {
	g.reports.Add(1)
	g.asks.Add(int64(len(report.Asks)))
	block, age := g.block(), link.Age(now, report)
	stale, late := age > staleAsk, age > lateAsk && block > minBlock
	overloaded := busy && !g.routine.Load()
	dead := age > protocol.AskTimeout(report.RoundTrip)+deadMargin
	if !dead && (!overloaded || !stale && !late) {
		return
	}
	// Those that are prepared to queue are still wanted.
	asks, kept := report.Asks, 0
	for i := range asks {
		if asks[i].Patience > 0 {
			asks[kept], asks[i] = asks[i], asks[kept]
			kept++
		}
	}
	if !stale {
		kept = max(kept, len(asks)-1)
	}
	report.Asks = asks[:kept]
	shed := asks[kept:]
	g.shed.Add(int64(len(shed)))
	switch {
	case len(shed) == 0:
	case overloaded:
		link.Shed(shed, block-rand.N(block/2)) // so that they do not all return together
		g.wentStale.CompareAndSwap(false, stale)
	default:
		link.Shed(shed, 0)
	}
}
