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

// overload runs the real governor on simulated time, with agents that keep
// asking whether or not they are answered, unless told to hold back. It returns
// the part of the capacity that was answered in time, and Jain's index of that.
func overload(t *testing.T, agents int, times float64) (useful, fairness float64) {
	const warmUp, span, every = 5 * time.Second, 60 * time.Second, 50 * time.Millisecond
	batch := int(times * capacity * every.Seconds() / float64(agents))
	inTime := make([]float64, agents)
	synctest.Test(t, func(t *testing.T) {
		g, began := &governor{turns: make(chan struct{}, 1)}, time.Now()
		now := func() time.Duration { return time.Since(began) }
		var running sync.WaitGroup
		running.Go(func() {
			for now() < warmUp+span {
				time.Sleep(min(g.measure(agents), time.Second))
			}
		})
		for i := range agents {
			link := openLink(t, 0)
			sent := make(chan time.Duration, 100)
			var heldUntil atomic.Int64
			running.Go(func() {
				defer close(sent)
				for time.Sleep(rand.N(every)); now() < warmUp+span; time.Sleep(every) {
					if int64(now()) >= heldUntil.Load() {
						sent <- now()
					}
				}
			})
			running.Go(func() {
				for at := range sent {
					report := protocol.Report{Clock: at, Asks: make([]protocol.Ask, batch)}
					g.takeTurn()
					g.admit(link, &report, now(), g.busy())
					time.Sleep(time.Duration(batch)*readCost + time.Duration(len(report.Asks))*serveCost)
					g.endTurn()
					if update, _ := link.Drain(now()); len(update.Answers) > 0 {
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
	// At ten times, holding back for the protocol's longest block is not enough,
	// and the aim of 0.9 is missed. The floor there guards against a collapse.
	for times, least := range map[float64]float64{2: 0.9, 10: 0.75} {
		useful, fairness := overload(t, 25, times)
		t.Logf("at %v times the capacity: %.2f useful, fairness %.2f", times, useful, fairness)
		assert.Greater(t, useful, least)
		assert.Greater(t, fairness, 0.95)
	}
}
