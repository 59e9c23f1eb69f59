package offer

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/client"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
)

var errOutage = errors.New("an outage policy decided")

// Clients returns a connected gRPC client of each daemon. They close when ctx ends.
func Clients(ctx context.Context, daemons []*fleet.Daemon, rule string) ([]Door, error) {
	doors := make([]Door, len(daemons))
	for i, daemon := range daemons {
		// A busy machine must not pass for a dead daemon.
		c, err := client.Connect(ctx, daemon.Address, client.WithTimeout(callTimeout), client.WithLogger(zap.NewNop()))
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = c.Close() })
		doors[i] = c
	}
	return doors, AwaitExact(ctx, doors, rule)
}

// AwaitExact waits until a look at the rule, which spends nothing, is answered
// through every door without an outage policy.
func AwaitExact(ctx context.Context, doors []Door, rule string) error {
	return fleet.Await(ctx, "exact decisions", func(ctx context.Context) error {
		for _, door := range doors {
			decision, err := door.AllowAll(ctx, agent.Check{Rule: rule, Key: "look"})
			if err != nil {
				return err
			}
			if decision.Outage {
				return errOutage
			}
		}
		return nil
	})
}
