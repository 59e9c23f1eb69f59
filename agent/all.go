package agent

import (
	"context"
	"fmt"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
)

// MaxChecks is the most checks in one AllowAll.
const MaxChecks = protocol.MaxParts

// Check is one limit of an AllowAll. A cost of zero spends nothing, but still
// needs a token to be there.
type Check struct {
	Rule string
	Key  string
	Cost int64
}

// AllowAll applies several limits at once: all are charged, or none. The
// decision names the rule that refused. It is made in memory if every key is
// busy, and otherwise in one round trip, plus one for each quiet shadow key.
func (a *Agent) AllowAll(ctx context.Context, checks ...Check) (decision Decision, err error) {
	err = a.allowAll(ctx, checks, &decision)
	return
}

// allowAll writes its decision for the reason that Limiter.allow does.
func (a *Agent) allowAll(ctx context.Context, checks []Check, d *Decision) (err error) {
	if len(checks) == 0 || len(checks) > MaxChecks {
		return fmt.Errorf("%w: %d checks is not between 1 and %d", ErrInvalid, len(checks), MaxChecks)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	var few [4]core.Draw
	draws := few[:0]
	for i := range checks {
		if t := a.core.Table(checks[i].Rule); t != nil {
			draws = append(draws, core.Draw{Found: t.Find(checks[i].Key), Cost: checks[i].Cost})
		}
	}
	if len(draws) == len(checks) {
		if least, remaining, ok := core.TakeAll(draws); ok {
			d.Allowed, d.Remaining, d.Rule = true, remaining, checks[least].Rule
			return nil
		}
	}
	*d, err = a.decideAll(ctx, checks)
	return err
}

func (a *Agent) decideAll(ctx context.Context, checks []Check) (Decision, error) {
	var room [4]core.Request
	enforced, shadows := room[:0], []Check(nil)
	for _, check := range checks {
		t, err := a.table(ctx, check.Rule, false)
		if err != nil {
			return Decision{}, err
		}
		request := core.Request{Table: t, Key: check.Key, Cost: check.Cost}
		if !t.Rule().Shadow {
			enforced = append(enforced, request)
		} else if shadows = append(shadows, check); request.Check() != nil {
			return Decision{}, request.Check()
		}
	}
	decision, err := a.enforce(ctx, enforced)
	for i := 0; i < len(shadows) && err == nil && decision.Allowed; i++ {
		// The others are charged by now, so nothing here may fail the call.
		shadow, failed := a.Limiter(shadows[i].Rule).AllowN(context.WithoutCancel(ctx), shadows[i].Key, shadows[i].Cost)
		if failed == nil && decision.Rule == "" {
			decision = shadow
		}
		decision.Shadowed = decision.Shadowed || shadow.Shadowed
	}
	return decision, err
}

func (a *Agent) enforce(ctx context.Context, requests []core.Request) (Decision, error) {
	if len(requests) == 0 {
		return Decision{Allowed: true}, nil
	}
	now := a.driver.Now()
	outcome, call, err := a.core.DecideAll(now, requests)
	if call == nil {
		return Decision(outcome), err
	}
	return a.ask(ctx, now, call)
}
