package verbs

import (
	"context"
	"fmt"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
)

// fewChecks is how many checks of one call fit on the stack.
const fewChecks = 4

// AllowAll charges every check or none, and fills in an empty decision.
func (a *Agent) AllowAll(ctx context.Context, checks []ration.Check, d *ration.Decision) error {
	if ctx.Err() != nil || a.Core.Rules() == nil {
		if err := a.AwaitRules(ctx); err != nil {
			return err
		}
	}
	pending, err := a.BeginAllowAll(checks, d)
	if pending != nil {
		*d, err = pending.Await(ctx)
	}
	return err
}

// BeginAllowAll is AllowAll that does not block. d means nothing if the call is pending.
func (a *Agent) BeginAllowAll(checks []ration.Check, d *ration.Decision) (pending *Pending, err error) {
	if len(checks) == 0 || len(checks) > ration.MaxChecks {
		return nil, fmt.Errorf("%w: %d checks is not between 1 and %d", ration.ErrInvalid, len(checks), ration.MaxChecks)
	}
	var room [fewChecks]core.Taking
	takings := room[:0]
	for i := range checks {
		check := &checks[i]
		t := a.Core.Table(check.Rule)
		if t == nil || marked(check.Key) {
			break
		}
		takings = append(takings, core.Taking{})
		takings[i].Found, takings[i].Cost = t.Find(check.Key), check.Cost
	}
	if len(takings) == len(checks) {
		if least, remaining, ok := core.TakeAll(takings); ok {
			d.Allowed, d.Remaining, d.Rule = true, remaining, checks[least].Rule
			return nil, nil
		}
	}
	*d, pending, err = a.beginAll(checks)
	return pending, err
}

// beginAll decides the enforced checks first. Shadow rules are charged only if those admit.
func (a *Agent) beginAll(checks []ration.Check) (ration.Decision, *Pending, error) {
	var room [fewChecks]core.Request
	enforced := room[:0]
	var shadows []ration.Check
	for _, check := range checks {
		t, err := a.table(check.Rule)
		if err != nil {
			return ration.Decision{}, nil, err
		}
		request := core.Request{Table: t, Key: a.stored(t, check.Key), Cost: check.Cost}
		request.Found = t.Find(request.Key)
		if !t.Rule().Shadow {
			enforced = append(enforced, request)
			continue
		}
		if err := request.Check(); err != nil {
			return ration.Decision{}, nil, err
		}
		shadows = append(shadows, check)
	}
	if len(enforced) == 0 {
		return a.beginShadows(ration.Decision{Allowed: true}, shadows)
	}
	now := a.Now()
	if len(shadows) == 0 {
		if least, remaining, ok := core.DrawAll(now, enforced); ok {
			return ration.Decision{Allowed: true, Remaining: remaining, Rule: checks[least].Rule}, nil, nil
		}
	}
	decision, call, err := a.Core.DecideAll(now, enforced)
	if call == nil {
		if err != nil {
			return ration.Decision{}, nil, err
		}
		return a.beginShadows(decision, shadows)
	}
	pending := a.ask(now, call)
	if len(shadows) > 0 {
		pending.then = a.thenShadows(shadows)
	}
	return ration.Decision{}, pending, nil
}

func (a *Agent) thenShadows(shadows []ration.Check) func(ration.Decision, error) (ration.Decision, error) {
	return func(enforced ration.Decision, err error) (ration.Decision, error) {
		if err != nil {
			return ration.Decision{}, err
		}
		return a.finishShadows(enforced, shadows)
	}
}

// beginShadows charges shadow rules one after another, until one has to ask.
func (a *Agent) beginShadows(decision ration.Decision, shadows []ration.Check) (ration.Decision, *Pending, error) {
	if !decision.Allowed {
		return decision, nil, nil
	}
	for i, check := range shadows {
		var shadow ration.Decision
		pending, err := a.Limiter(check.Rule).BeginAllow(check.Key, check.Cost, &shadow)
		if pending != nil {
			before, rest := decision, shadows[i+1:]
			pending.committed = true
			pending.then = func(shadow ration.Decision, err error) (ration.Decision, error) {
				return a.finishShadows(withShadow(before, shadow, err), rest)
			}
			return ration.Decision{}, pending, nil
		}
		decision = withShadow(decision, shadow, err)
	}
	return decision, nil, nil
}

func (a *Agent) finishShadows(decision ration.Decision, shadows []ration.Check) (ration.Decision, error) {
	decision, pending, err := a.beginShadows(decision, shadows)
	if pending != nil {
		return pending.Await(context.Background())
	}
	return decision, err
}

// withShadow adds a shadow rule's verdict to a decision. Its failure is dropped,
// because the other rules are charged by now.
func withShadow(decision, shadow ration.Decision, failure error) ration.Decision {
	if failure == nil && decision.Rule == "" {
		decision = shadow
	}
	decision.Shadowed = decision.Shadowed || shadow.Shadowed
	return decision
}
