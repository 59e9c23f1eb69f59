package main

import (
	"context"
	"fmt"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/offer"
)

const (
	dailyLimit, dailySpent = 1000, 900
	dailyLeft              = dailyLimit - dailySpent
	// lastMoment is how much of dailySpent goes just before the strike.
	lastMoment = 40
)

// allowance is a key of the rule of 1000/day. A token of it takes 86 s to come
// back, which is longer than any failure lasts.
type allowance struct {
	doors []offer.Door
	key   string
}

// tally calls the doors in turn until want tokens are admitted, or every door has refused exactly.
func (a allowance) tally(ctx context.Context, want int) (admitted int, err error) {
	for turn, refusals := 0, 0; admitted < want && refusals < len(a.doors); turn++ {
		decision, err := a.doors[turn%len(a.doors)].AllowAll(ctx, agent.Check{Rule: "daily", Key: a.key, Cost: 1})
		switch {
		case err != nil:
			return admitted, fmt.Errorf("the daily key: %w", err)
		case decision.Allowed:
			admitted, refusals = admitted+1, 0
		case !decision.Outage:
			refusals++
		}
	}
	return admitted, nil
}

func (a allowance) spend(ctx context.Context, tokens int) error {
	admitted, err := a.tally(ctx, tokens)
	if err == nil && admitted < tokens {
		return fmt.Errorf("the daily key refused after %d of %d, while under its limit", admitted, tokens)
	}
	return err
}

// drain returns how much was left.
func (a allowance) drain(ctx context.Context) (int, error) { return a.tally(ctx, dailyLimit) }
