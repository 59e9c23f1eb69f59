package speed

import (
	"context"
	"math/rand/v2"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/bench/internal/rig"
)

// hostCount is how many agents share everyday traffic. All are in the callers' process.
const hostCount = 8

var (
	agentsBelowLeader = onHosts("Ration, 8 agents", func(_ context.Context, _ *rig.Rig, leader *rig.Server) (*rig.Server, error) {
		return leader, nil
	})
	agentsBelowDaemons = onHosts("Ration, 8 agents with a daemon each", func(ctx context.Context, r *rig.Rig, leader *rig.Server) (*rig.Server, error) {
		return r.Daemon(ctx, leader, rig.Options{})
	})
)

// onHosts is a contender with an agent for each host. serverFor returns the server of one more.
func onHosts(name string, serverFor func(ctx context.Context, r *rig.Rig, leader *rig.Server) (*rig.Server, error)) contender {
	return contender{name, ration, func(ctx context.Context, r *rig.Rig, w work) (subject, error) {
		leader, err := r.Leader(ctx, w.rules(), rig.Options{})
		if err != nil {
			return subject{}, err
		}
		leader.Address, err = r.Distant(ctx, leader.Address, w.roundTrip)
		if err != nil {
			return subject{}, err
		}
		var agents []*agent.Agent
		for range hostCount {
			server, err := serverFor(ctx, r, leader)
			if err != nil {
				return subject{}, err
			}
			joined, err := r.Agents(ctx, server, 1)
			if err != nil {
				return subject{}, err
			}
			agents = append(agents, joined...)
		}
		return subject{decide: allowOnRandomAgent(agents), tally: tallyOf(agents)}, nil
	}}
}

func allowOnRandomAgent(agents []*agent.Agent) decider {
	limiters := make([]*agent.Limiter, len(agents))
	for i, a := range agents {
		limiters[i] = a.Limiter(ruleName)
	}
	return each(func(key string) (bool, error) {
		decision, err := limiters[rand.IntN(len(limiters))].Allow(context.Background(), key)
		return decision.Allowed, err
	})
}
