package leader

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/allocator"
)

const (
	// busyLag is the wait for a core from which reports take turns.
	busyLag = 10 * time.Millisecond
	// staleAsk is the age at which an ask's caller is about to give up.
	staleAsk = 200 * time.Millisecond
	// shedBlock is how long an agent holds back an ask that was shed.
	shedBlock = 250 * time.Millisecond
	// intervalPerAgent keeps routine reports to 10,000 a second.
	intervalPerAgent = 100 * time.Microsecond
)

// governor keeps an overloaded leader well-conditioned. As the wait for a core
// grows, reports take turns, so that agents are served alike and their batches
// grow; the interval lengthens; and asks too old to be of use are shed.
//
// Waiting for a turn parks a goroutine. That keeps Go's run queue short, and so
// the election's renewals on time, however many agents have something to say.
type governor struct {
	turns chan struct{}
	lag   atomic.Int64

	reports, asks, shed atomic.Int64
}

func newGovernor() *governor { return &governor{turns: make(chan struct{}, runtime.GOMAXPROCS(0))} }

func (g *governor) busy() bool { return g.lag.Load() > int64(busyLag) }

func (g *governor) takeTurn() {
	g.turns <- struct{}{}
	// Everything else that can run goes first; other reports then queue behind this one.
	runtime.Gosched()
}

func (g *governor) endTurn() { <-g.turns }

// measure samples the wait for a turn, and returns the interval that suits it.
func (g *governor) measure(agents int) time.Duration {
	asked := time.Now()
	g.takeTurn()
	g.endTurn()
	lag := (3*time.Duration(g.lag.Load()) + time.Since(asked)) / 4
	g.lag.Store(int64(lag))
	return max(allocator.DefaultInterval, time.Duration(agents)*intervalPerAgent, 4*lag)
}

// admit counts a report and sheds its asks if they are stale. Usage is never shed.
func (g *governor) admit(link *allocator.Link, report *allocator.Report, now time.Duration, busy bool) {
	g.reports.Add(1)
	g.asks.Add(int64(len(report.Asks)))
	if !busy || report.Clock >= now-staleAsk {
		return
	}
	// Those that are prepared to queue are still wanted.
	patient := report.Asks[:0]
	var stale []allocator.Ask
	for _, ask := range report.Asks {
		if ask.Patience > 0 {
			patient = append(patient, ask)
		} else {
			stale = append(stale, ask)
		}
	}
	if report.Asks = patient; len(stale) > 0 {
		link.Shed(stale, shedBlock)
		g.shed.Add(int64(len(stale)))
	}
}
