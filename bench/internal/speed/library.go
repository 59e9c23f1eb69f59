package speed

import (
	"context"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/bench/internal/rig"
)

var (
	library = belowLeader("Ration library", allowOnKeptLimiter)
	// plainAllow is the library again, named as the rival of its other calls.
	plainAllow    = belowLeader("Allow on a kept limiter", allowOnKeptLimiter)
	unkeptLimiter = belowLeader("Ration library, no kept limiter", allowOnUnkeptLimiter)
	allowAllOfTwo = belowLeader("Ration library, AllowAll", allowAllOnTwoRules)

	libraryBelowDaemon = belowDaemon("Ration library, through the daemon", func(ctx context.Context, r *rig.Rig, daemon *rig.Server) (subject, error) {
		return link(ctx, r, daemon, allowOnKeptLimiter)
	})
)

// belowLeader is a contender that calls one agent, directly below a leader.
func belowLeader(name string, calls func(*agent.Agent) decider) contender {
	return contender{name, ration, func(ctx context.Context, r *rig.Rig, w work) (subject, error) {
		leader, err := r.Leader(ctx, w.rules(), rig.Options{TLS: w.tls})
		if err != nil {
			return subject{}, err
		}
		return link(ctx, r, leader, calls)
	}}
}

func link(ctx context.Context, r *rig.Rig, server *rig.Server, calls func(*agent.Agent) decider) (subject, error) {
	agents, err := r.Agents(ctx, server, 1)
	if err != nil {
		return subject{}, err
	}
	return subject{decide: calls(agents[0]), tally: tallyOf(agents)}, nil
}

func tallyOf(agents []*agent.Agent) func() (asked, outage int64) {
	return func() (asked, outage int64) {
		for _, a := range agents {
			for _, rule := range a.Stats().Rules {
				asked += rule.Asked
				outage += rule.Outage
			}
		}
		return asked, outage
	}
}

func allowOnKeptLimiter(a *agent.Agent) decider {
	limiter := a.Limiter(ruleName)
	return func(keys []string) (admitted int, _ error) {
		for _, key := range keys {
			decision, err := limiter.Allow(context.Background(), key)
			if err != nil {
				return admitted, err
			}
			if decision.Allowed {
				admitted++
			}
		}
		return admitted, nil
	}
}

func allowOnUnkeptLimiter(a *agent.Agent) decider {
	return func(keys []string) (admitted int, _ error) {
		for _, key := range keys {
			decision, err := a.Limiter(ruleName).Allow(context.Background(), key)
			if err != nil {
				return admitted, err
			}
			if decision.Allowed {
				admitted++
			}
		}
		return admitted, nil
	}
}

func allowAllOnTwoRules(a *agent.Agent) decider {
	return func(keys []string) (admitted int, _ error) {
		for _, key := range keys {
			decision, err := a.AllowAll(context.Background(),
				agent.Check{Rule: ruleName, Key: key, Cost: 1},
				agent.Check{Rule: secondRuleName, Key: key, Cost: 1})
			if err != nil {
				return admitted, err
			}
			if decision.Allowed {
				admitted++
			}
		}
		return admitted, nil
	}
}
