package main

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

const (
	// planRule is a quota that lasts for minutes at planRate calls a second, and
	// largeRule one that outlasts maxOutage.
	planRule, largeRule = "plan", "large"
	planRate            = 400

	// pastLease is a time after which a dead process's lease has ended, and the leader has seen that.
	pastLease = protocol.Lease + 2*time.Second
	// reportLag is ample for a call's usage to reach the leader.
	reportLag = time.Second
)

// usage is what the leader shows of a quota's key.
type usage struct{ used, withheld int }

func (r *run) usage(ctx context.Context, rule, key string) (u usage, err error) {
	err = fleet.Await(ctx, "a key's usage", func(ctx context.Context) error {
		leader, err := r.fleet.Leader(ctx)
		if err != nil {
			return err
		}
		state, err := leader.Explain(ctx, rule, key)
		u = usage{used: int(state.Limit.Burst - state.Level - state.Withheld), withheld: int(state.Withheld)}
		return err
	})
	return u, err
}

// admittedEver is what a quota's callers know that they have used.
func admittedEver(log *offer.Log) int {
	return int(count(log, allHosts(), period{0, forever}).admitted)
}
