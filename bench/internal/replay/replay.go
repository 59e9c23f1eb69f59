// Package replay offers one of the simulator's loads to a real limiter, in real
// time, and scores it as the simulator would.
package replay

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/rules"
)

// Decider decides one call.
type Decider func(context.Context, sim.Arrival) (agent.Decision, error)

const (
	seed = 1
	// maxInFlight holds the arrivals back if a limiter stops answering.
	maxInFlight = 10_000
)

// Run makes each call at its time, whether or not earlier ones have returned.
// The ideal limiter sees a call at the moment that it was really made.
func Run(ctx context.Context, rule *rules.Rule, load sim.Load, decide Decider) (sim.Result, error) {
	start := time.Now()
	scorer := sim.NewScorer(rule, load.Hosts, start)
	var scoring sync.Mutex
	group, calls := errgroup.WithContext(ctx)
	group.SetLimit(maxInFlight)
	for call := range load.Arrivals(seed) {
		if time.Sleep(call.At - time.Since(start)); calls.Err() != nil {
			break
		}
		group.Go(func() error {
			scoring.Lock()
			call.At = time.Since(start)
			scorer.Offer(call)
			scoring.Unlock()
			decision, err := decide(calls, call)
			returned := time.Since(start)
			scoring.Lock()
			defer scoring.Unlock()
			scorer.Decide(call, returned, decision.Allowed, false)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return sim.Result{}, err
	}
	return scorer.Result(), ctx.Err()
}

// Excess shows by how many tokens the worst span went beyond burst + rate × T.
func Excess(result sim.Result) string {
	if !result.Worst.Over() {
		return "never"
	}
	return fmt.Sprintf("by %.0f", result.Worst.Excess)
}
