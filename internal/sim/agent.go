package sim

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// helloTimeout is how long an agent waits for a server's first update.
	helloTimeout = 500 * time.Millisecond
	// closeTimeout is how long a closing agent waits for its server.
	closeTimeout = 2 * time.Second
	// loopback is the round trip from a process to its daemon.
	loopback = 60 * time.Microsecond
)

// agent is a process with the library in it, or a daemon.
type agent struct {
	process
	id   protocol.AgentID
	core *core.Core
	path path
	// daemon, if set, returns the daemon that the agent connects to.
	daemon     func() *agent
	lastDaemon *agent
	relay      *server
	// issued has a daemon's remote permits.
	issued map[protocol.TicketID]protocol.Key
	// seeking is set while it looks for a confirmed leader.
	seeking bool

	stream      *stream
	failures    int
	wantsReport bool
	tick        timer

	// onUpdate sees each update before the core does.
	onUpdate func(*protocol.Update)
	// onReport sees each report, and onApplied follows each update.
	onReport  func(*protocol.Report)
	onApplied func()
	openCalls int
}

func (w *world) startAgent(daemon func() *agent) *agent {
	w.lastID++
	a := &agent{process: w.newProcess(), id: protocol.AgentID(w.lastID << 2), daemon: daemon}
	a.path.roundTrip = w.roundTrip
	if daemon != nil {
		a.path.roundTrip = loopback
	}
	a.core = core.New(a.clock(), core.Config{Now: a.clock, Wall: w.trueWall, OnReport: func() { a.wantsReport = true }})
	a.process.settle = a.settle
	a.tick.ring = a.ring
	a.onUpdate, a.onReport, a.onApplied = func(*protocol.Update) {}, func(*protocol.Report) {}, func() {}
	a.after(w.between(0, protocol.DefaultInterval), a.connect)
	return a
}

// serveProcesses makes the agent a daemon.
func (a *agent) serveProcesses() {
	a.relay = &server{process: &a.process, core: a.core.Relay(a.id), daemon: a, serving: func() bool { return !a.dead }}
	a.issued = map[protocol.TicketID]protocol.Key{}
	a.core.Tickets().OnMoved(a.endTicket)
}

// connect tries the daemon, or any replica that believes that it leads.
func (a *agent) connect() {
	w := a.world
	var target *server
	if a.daemon != nil {
		target = a.daemon().relay
	} else if leaders := slices.DeleteFunc(slices.Clone(w.leaders), func(l *leader) bool { return !l.serving() }); len(leaders) > 0 {
		target = &leaders[len(leaders)-1].server
		if !w.fixed {
			target = &leaders[w.rand.IntN(len(leaders))].server
		}
	}
	if target == nil || target.dead {
		a.after(w.between(time.Millisecond, 30*time.Millisecond), a.connect) // A standby holds it meanwhile.
		return
	}
	s := newStream(a, target)
	a.stream = s
	s.toServer(upward{begins: true})
	a.after(helloTimeout+a.path.roundTrip, func() {
		if a.stream == s && !s.heard {
			a.disconnect()
		}
	})
}

func (a *agent) disconnect() {
	s := a.stream
	if s == nil {
		return
	}
	a.stream = nil
	a.core.Disconnected(a.clock())
	s.toServer(upward{ends: true})
	if a.core.Closed() {
		a.stop()
		return
	}
	wait := a.world.between(0, time.Duration(min(a.failures, 20))*10*time.Millisecond)
	a.failures++
	a.after(wait, a.connect)
}

func (a *agent) apply(update *protocol.Update) {
	a.stream.heard = true
	a.lastDaemon = a.stream.server.daemon
	a.onUpdate(update)
	if a.core.Apply(a.clock(), update) != nil || a.core.Closed() {
		a.disconnect()
	} else {
		a.failures = 0
	}
	a.onApplied()
	if update.Unconfirmed && a.daemon == nil && !a.seeking {
		a.seek()
	}
}

// seek leaves an unconfirmed leader once there is a confirmed one. It is not always quick to find that.
func (a *agent) seek() {
	w := a.world
	a.seeking = true
	a.after(w.between(0, 4*protocol.Lease)>>(4*w.rand.IntN(3)), func() {
		a.seeking = false
		switch s := a.stream; {
		case s == nil || !a.core.Unconfirmed():
		case w.leader().trusted() && s.server != &w.leader().server:
			a.disconnect()
		default:
			a.seek()
		}
	})
}

func (a *agent) settle() {
	if a.relay != nil {
		a.relay.flush()
	}
	for s := a.stream; a.wantsReport && s != nil; {
		report, ok := a.core.NextReport(a.clock())
		a.wantsReport = ok
		if ok {
			s.count()
			sent := s.toServer(upward{report: report})
			a.onReport(&sent.report)
		}
	}
	a.tick.arm(&a.process, a.core.Due().At())
}

func (a *agent) ring() {
	if a.core.Tick(a.clock()) {
		a.disconnect()
	}
}

// stop ends the process. Its peers see their connections close.
func (a *agent) stop() {
	if s := a.stream; s != nil {
		s.toServer(upward{ends: true})
	}
	if a.relay != nil {
		a.relay.endAll()
	}
	a.dead, a.stream = true, nil
}

// result is what a caller learns.
type result struct {
	ration.Decision
	err error
	// asked is set if the call had to wait.
	asked bool
}

// decide makes a call as the library's Allow, AllowAll and TryAcquire do. It
// returns the call if that is still under way.
func (a *agent) decide(verb core.Verb, parts []protocol.Part, done func(result)) *core.Call {
	var room [2]core.Request
	requests := room[:0]
	for _, part := range parts {
		t := a.core.Table(part.Key.Rule)
		if t == nil {
			done(result{err: ration.ErrNotReady})
			return nil
		}
		requests = append(requests, core.Request{Table: t, Key: part.Key.Name, Cost: part.Cost, Verb: verb})
	}
	if decision, ok := a.decideFast(requests); ok {
		done(result{Decision: decision})
		return nil
	}
	var r result
	var call *core.Call
	if len(requests) == 1 {
		r.Decision, call, r.err = a.core.Decide(a.clock(), &requests[0])
	} else {
		r.Decision, call, r.err = a.core.DecideAll(a.clock(), requests)
	}
	if call == nil {
		done(r)
	} else {
		a.core.Start(a.clock(), call, resume(done))
	}
	return call
}

// decideFast tries what the library tries without a lock.
func (a *agent) decideFast(requests []core.Request) (decision ration.Decision, ok bool) {
	var room [2]core.Taking
	takings := room[:0]
	for _, r := range requests {
		takings = append(takings, core.Taking{Found: r.Table.Find(r.Key), Cost: r.Cost})
	}
	switch first := takings[0]; {
	case requests[0].Verb == core.Acquire:
		_, ok = a.core.Acquire(a.clock(), first.Found)
	case len(takings) > 1:
		for i := range requests {
			requests[i].Found = takings[i].Found
		}
		least, remaining, ok := core.DrawAll(a.clock(), requests)
		return ration.Decision{Allowed: true, Remaining: remaining, Rule: requests[least].Table.Rule().Name}, ok
	default:
		if remaining, ok := requests[0].Table.Draw(a.clock(), first.Found, requests[0].Key, first.Cost); ok {
			return ration.Decision{Allowed: true, Remaining: remaining}, true
		}
		if _, ok = first.Take(first.Cost); !ok {
			ok = a.core.Quick(a.clock(), first.Found, first.Cost, &decision)
			return decision, ok
		}
	}
	return ration.Decision{Allowed: true}, ok
}

// release returns a permit as the library does.
func (a *agent) release(key protocol.Key, acquired time.Duration) {
	if t := a.core.Table(key.Rule); acquired != 0 || !t.Find(key.Name).Release() {
		a.core.Release(a.clock(), t, key.Name, acquired)
	}
}

// wait makes a call as the library's Wait and Acquire do, giving up after patience.
func (a *agent) wait(verb core.Verb, part protocol.Part, patience time.Duration, done func(result)) {
	t := a.core.Table(part.Key.Rule)
	if t == nil {
		done(result{err: ration.ErrNotReady})
		return
	}
	request := core.Request{Table: t, Key: part.Key.Name, Cost: part.Cost, Verb: verb}
	if decision, ok := a.core.Pass(a.clock(), &request); ok {
		done(result{Decision: decision})
		return
	}
	call := a.core.Wait(a.clock(), &request, tokens.Add(a.clock(), patience), resume(done))
	if patience != never {
		a.giveUpAfter(patience, call, done)
	}
}

func (a *agent) giveUpAfter(patience time.Duration, call *core.Call, done func(result)) {
	a.after(patience, func() {
		if a.core.Abandon(a.clock(), call) {
			done(result{asked: true})
		}
	})
}

// resume runs under the core's locks, so done must leave the core alone.
func resume(done func(result)) core.Done {
	return func(_ time.Duration, _ *core.Call, decision ration.Decision, err error) {
		done(result{decision, err, true})
	}
}
