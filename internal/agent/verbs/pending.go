package verbs

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
)

// Pending is a call that could not be decided in memory. Await must be called
// on it exactly once, from any goroutine; the value is then used for another call.
type Pending struct {
	agent *Agent
	call  *core.Call
	// committed calls have charged something already, so no context ends them.
	committed bool
	// late is set if the call is to be decided, and not given up, at its deadline.
	late func()
	// then, if set, does what is left of the call once the core has answered.
	then func(ration.Decision, error) (ration.Decision, error)

	// The core calls one of these once at most, and never after Abandon: done
	// for a waiter, answered for an ask.
	done, answered core.Done
	arrived        chan struct{}
	decision       ration.Decision
	err            error

	// awaited is set while a goroutine waits. Only then may an answer hold the
	// driver's gate, since every report is delayed until that goroutine has run.
	awaited   atomic.Bool
	holdsGate bool
}

func (a *Agent) newPending() *Pending {
	if p, ok := a.pendings.Get().(*Pending); ok {
		return p
	}
	p := &Pending{agent: a, arrived: make(chan struct{}, 1)}
	p.done = func(_ time.Duration, _ *core.Call, decision ration.Decision, err error) {
		p.decision, p.err = decision, err
		p.arrived <- struct{}{}
	}
	p.answered = func(now time.Duration, call *core.Call, decision ration.Decision, err error) {
		if p.awaited.Load() {
			p.holdsGate = true
			a.Gate.Hold()
		}
		p.done(now, call, decision, err)
	}
	return p
}

// begin decides a request, or asks for it. A cost of zero only looks.
func (a *Agent) begin(now time.Duration, request *core.Request) (ration.Decision, *Pending, error) {
	if request.Cost == 0 {
		request.Verb = core.Look
	}
	decision, call, err := a.Core.Decide(now, request)
	if call == nil {
		return decision, nil, err
	}
	return ration.Decision{}, a.ask(now, call), nil
}

// decide is begin and Await.
func (a *Agent) decide(ctx context.Context, request *core.Request) (ration.Decision, error) {
	decision, pending, err := a.begin(a.Now(), request)
	if pending != nil {
		return pending.Await(ctx)
	}
	return decision, err
}

func (a *Agent) ask(now time.Duration, call *core.Call) *Pending {
	p := a.newPending()
	p.call = call
	a.Core.Start(now, call, p.answered)
	return p
}

// Await returns the call's decision. If the context ends first, the call costs
// nothing. A decision that came just then is returned, since its tokens are spent.
func (p *Pending) Await(ctx context.Context) (ration.Decision, error) {
	p.awaited.Store(true)
	p.awaitCore(ctx)
	p.awaited.Store(false)
	if p.holdsGate {
		p.agent.Gate.Release()
	}
	decision, err, then := p.decision, p.err, p.then
	p.call, p.committed, p.late, p.then, p.holdsGate = nil, false, nil, nil, false
	p.agent.pendings.Put(p)
	if then != nil {
		return then(decision, err)
	}
	return decision, err
}

// AwaitOrDecide is Await for a caller who needs a decision by its deadline. The outage
// policies then make it, and late is called first.
func (p *Pending) AwaitOrDecide(ctx context.Context, late func()) (ration.Decision, error) {
	p.late = late
	return p.Await(ctx)
}

func (p *Pending) awaitCore(ctx context.Context) {
	ended := ctx.Done()
	if ended == nil || p.committed {
		<-p.arrived // much cheaper than a select
		return
	}
	select {
	case <-p.arrived:
	case <-ended:
		if p.late != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			p.late()
			p.agent.Core.DecideNow(p.agent.Now(), p.call)
		} else if p.agent.Core.Abandon(p.agent.Now(), p.call) {
			p.decision, p.err = ration.Decision{}, ctx.Err()
			return
		}
		<-p.arrived
	}
}
