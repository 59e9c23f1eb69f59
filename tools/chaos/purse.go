package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

const (
	// A token of dailyRule takes 86 s to come back, which is longer than any
	// failure lasts. Drills can last longer, so they use a quota of the same size.
	dailyRule, monthlyRule = "daily", "monthly"
	dailyLimit, dailySpent = 1000, 900
	dailyLeft              = dailyLimit - dailySpent
	// lastMoment is how much of dailySpent goes just before the strike.
	lastMoment = 40
	// patience tells a lasting outage from a slow machine.
	patience = time.Minute
)

// purse is a key of 1000 tokens, none of which comes back while it is watched.
type purse struct {
	doors     []offer.Door
	rule, key string
}

// tally calls the doors in turn until want tokens are admitted, or every door has refused exactly.
func (a purse) tally(ctx context.Context, want int) (admitted int, err error) {
	deadline := time.Now().Add(patience)
	for turn, refusals := 0, 0; admitted < want && refusals < len(a.doors); turn++ {
		if time.Now().After(deadline) {
			return admitted, fmt.Errorf("the %s key: an outage policy still refuses after %v", a.rule, patience)
		}
		decision, err := a.doors[turn%len(a.doors)].AllowAll(ctx, agent.Check{Rule: a.rule, Key: a.key, Cost: 1})
		switch {
		case err != nil:
			return admitted, fmt.Errorf("the %s key: %w", a.rule, err)
		case decision.Allowed:
			admitted, refusals = admitted+1, 0
		case !decision.Outage:
			refusals++
		}
	}
	return admitted, nil
}

func (a purse) spend(ctx context.Context, tokens int) error {
	admitted, err := a.tally(ctx, tokens)
	if err == nil && admitted < tokens {
		return fmt.Errorf("the %s key refused after %d of %d, while under its limit", a.rule, admitted, tokens)
	}
	return err
}

// drain returns how much was left.
func (a purse) drain(ctx context.Context) (int, error) { return a.tally(ctx, dailyLimit) }

// held returns the most tokens of a daily key that some hosts' shares and allowances hold,
// and those that are withheld for the allowances of hosts that died before.
func (r *run) held(ctx context.Context, key string, on []int) (tokens int, err error) {
	err = fleet.Await(ctx, "the daily key's shares", func(ctx context.Context) error {
		state, err := r.leader.Explain(ctx, dailyRule, key)
		for _, holder := range state.Hosts {
			if slices.ContainsFunc(on, func(host int) bool { return r.fleet.Daemons[host].Name == holder.Name }) {
				tokens += int(holder.Cap) + 1 // A share's refill is rounded up to a token.
			}
		}
		tokens += len(on)*int(state.Allowances.Largest) + int(state.Withheld)
		return err
	})
	return tokens, err
}
