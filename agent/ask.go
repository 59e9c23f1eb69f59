package agent

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
)

// reply carries a call's outcome from the core to its caller. It is reused,
// since the core calls done once at most, and never after Abandon.
type reply struct {
	// answered is done for an ask. It holds the driver's gate until the caller runs.
	done, answered core.Done
	arrived        chan struct{}
	outcome        core.Outcome
	err            error
	holds          bool
}

func (a *Agent) newReply() *reply {
	if r, ok := a.replies.Get().(*reply); ok {
		return r
	}
	r := &reply{arrived: make(chan struct{}, 1)}
	r.done = func(_ time.Duration, _ *core.Call, outcome core.Outcome, err error) {
		r.outcome, r.err = outcome, err
		r.arrived <- struct{}{}
	}
	r.answered = func(now time.Duration, call *core.Call, outcome core.Outcome, err error) {
		r.holds = true
		a.driver.Gate.Hold()
		r.done(now, call, outcome, err)
	}
	return r
}

func (a *Agent) decide(ctx context.Context, now time.Duration, request *core.Request) (Decision, error) {
	if request.Cost == 0 {
		request.Verb = core.Look
	}
	outcome, call, err := a.core.Decide(now, request)
	if call == nil {
		return Decision(outcome), err
	}
	return a.ask(ctx, now, call)
}

func (a *Agent) ask(ctx context.Context, now time.Duration, call *core.Call) (Decision, error) {
	reply := a.newReply()
	a.core.Start(now, call, reply.answered)
	return a.await(ctx, call, reply)
}

// await returns a call's outcome. One that came just as the context ended is
// returned too, since its tokens are spent.
func (a *Agent) await(ctx context.Context, call *core.Call, reply *reply) (Decision, error) {
	defer a.replies.Put(reply)
	// The daemon takes a call of Done to mean that the caller has to wait.
	if len(reply.arrived) > 0 {
		<-reply.arrived
	} else if done := ctx.Done(); done == nil {
		<-reply.arrived
	} else {
		select {
		case <-reply.arrived:
		case <-done:
			if a.core.Abandon(a.driver.Now(), call) {
				return Decision{}, ctx.Err()
			}
			<-reply.arrived
		}
	}
	if reply.holds {
		reply.holds = false
		a.driver.Gate.Release()
	}
	return Decision(reply.outcome), reply.err
}
