package leader

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ration-limiter/ration/internal/protocol"
)

// The model's one core. Reading an ask is paid for even if it is then shed.
const (
	readCost, serveCost = 100 * time.Microsecond, 300 * time.Microsecond
	capacity            = float64(time.Second / (readCost + serveCost))
)

// overload runs the real governor on simulated time, with agents that send as
// much of their load as they are allowed to. It returns the part of the capacity
// that was answered in time, and Jain's index of that.
func overload(t *testing.T, agents int, times float64) (useful, fairness float64) {
	const warmUp, span, every = 5 * time.Second, 60 * time.Second, 50 * time.Millisecond
	batch := int(times * capacity * every.Seconds() / float64(agents))
	inTime := make([]float64, agents)
	synctest.Test(t, func(t *testing.T) {
		g, began := oneCoreGovernor(), time.Now()
		now := func() time.Duration { return time.Since(began) }
		var running sync.WaitGroup
		running.Go(func() {
			for now() < warmUp+span {
				g.measure(agents)
				time.Sleep(protocol.DefaultInterval)
			}
		})
		for i := range agents {
			link := openLink(t, 0)
			sent := make(chan protocol.Report, 100)
			var heldUntil, maxAsks, unanswered atomic.Int64
			running.Go(func() {
				defer close(sent)
				for time.Sleep(rand.N(every)); now() < warmUp+span; time.Sleep(every) {
					asks := int64(batch)
					if most := maxAsks.Load(); most > 0 {
						asks = min(asks, most-unanswered.Load())
					}
					if asks > 0 && int64(now()) >= heldUntil.Load() {
						unanswered.Add(asks)
						sent <- protocol.Report{Clock: now(), Asks: make([]protocol.Ask, asks)}
					}
				}
			})
			running.Go(func() {
				for report := range sent {
					at, read := report.Clock, len(report.Asks)
					g.takeTurn()
					g.admit(link, &report, now(), g.busy())
					time.Sleep(time.Duration(read)*readCost + time.Duration(len(report.Asks))*serveCost)
					g.endTurn()
					link.Tell() // Every report is answered with an update.
					update, _ := link.Drain(now())
					maxAsks.Store(int64(update.MaxAsks))
					unanswered.Add(-int64(read))
					if len(update.Answers) > 0 {
						heldUntil.Store(int64(now() + update.Answers[0].Block))
					}
					if at >= warmUp && now()-at < 250*time.Millisecond {
						inTime[i] += float64(len(report.Asks))
					}
				}
			})
		}
		running.Wait()
	})
	var sum, squares float64
	for _, n := range inTime {
		sum, squares = sum+n, squares+n*n
	}
	return sum / span.Seconds() / capacity, sum * sum / squares / float64(agents)
}

func TestOverloadDoesNotCollapseUsefulWork(t *testing.T) {
	for _, times := range []float64{1, 2, 10} {
		useful, fairness := overload(t, 25, times)
		t.Logf("at %v times the capacity: %.2f useful, fairness %.2f", times, useful, fairness)
		assert.Greater(t, useful, 0.9)
		assert.Greater(t, fairness, 0.95)
	}
}
