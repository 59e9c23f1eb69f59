package sim

import (
	"errors"
	"io"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
)

const (
	// One seed in churnEvery is a churn trial.
	churnEvery = 16
	churnSpan  = 10 * time.Second
	// churnRate is the calls a second that a fast limit allows.
	churnRate = 200
	// shortestLife keeps deaths far enough apart for the judge to tell what each has cost.
	shortestLife = 500 * time.Millisecond
)

// trialOf returns the kind of trial that a seed stands for.
func trialOf(seed uint64) func(*world, io.Writer) error {
	if seed%churnEvery == churnEvery-1 {
		return (*world).churn
	}
	if seed%crowdEvery == 1 {
		return (*world).crowd
	}
	return (*world).trial
}

// churnLimits all have room for churnRate throughout a trial.
var churnLimits = []string{
	"limit: 200/s", "limit: 200/s, burst: 100", "limit: 200/s, strict: true",
	"limit: 12000/min", "limit: 5000/day", "limit: 5000/h, strict: true", "quota: 5000/day", "quota: 100000/day",
}

// churn is a trial in which the network and the healthy hosts are well, while
// other processes come and go, and leaders hand over.
type churn struct {
	*trial
	key     protocol.Key
	daemons []*agent
	referee *churnJudge
	// noHandoverUntil keeps handovers clean: the leader has seen every death, and its agents have had its receipts.
	noHandoverUntil time.Duration
}

// caller is a process that calls at a steady pace.
type caller struct {
	*agent
	healthy, leaving bool
}

// job is a run of processes, each of which replaces the last.
type job struct {
	perSecond float64
	// daemon is nil if they talk to the leader.
	daemon *agent
	// life returns how long the next one lasts, and whether it then crashes.
	life func() (time.Duration, bool)
}

func (w *world) churn(log io.Writer) error {
	c := &churn{trial: &trial{world: w, log: log, faulting: true}, key: protocol.Key{Rule: "churn", Name: trialKey}}
	c.drift, c.audited = maxDrift, true
	c.roundTrip = c.between(200*time.Microsecond, 5*time.Millisecond)
	limit := churnLimits[c.rand.IntN(len(churnLimits))]
	c.say("churn on %s", limit)
	c.subjects = []*subject{{name: c.key.Rule, limit: limit}}
	var err error
	if c.rules, err = c.ruleSet(false); err != nil {
		return err
	}

	// A dead holder's share is at most its demand and half as much again. With
	// one of those on top, the load is still within the limit.
	crashing, closing := churnRate*(0.05+0.15*c.rand.Float64()), churnRate*0.1*c.rand.Float64()+1
	healthy := churnRate*0.95 - 2.5*crashing - closing
	c.referee = newChurnJudge(c.world, c.key, crashing)
	c.beginTerm()
	hosts := []*agent{c.startAgentOn(c.maybeNewDaemon()), c.startAgentOn(c.maybeNewDaemon())}
	c.run(warmUp / 2)
	for _, a := range hosts {
		c.keepCalling(&caller{agent: a, healthy: true}, healthy/float64(len(hosts)))
	}
	c.startJob(job{crashing, c.anyDaemon(), c.crashingLife()})
	c.startJob(job{closing, c.anyDaemon(), func() (time.Duration, bool) { return c.between(shortestLife, 3*time.Second), false }})
	for range c.rand.IntN(4) {
		c.after(c.between(0, churnSpan)>>c.rand.IntN(4), c.handOverCleanly)
	}
	c.referee.keepWatching()
	c.run(churnSpan)

	c.say("the churn stops")
	c.faulting = false
	c.run(protocol.Lease + protocol.Heartbeat) // The last dead holder's lease ends.
	c.referee.requireAllCounted()
	c.handOverCleanly()
	c.run(3 * protocol.DefaultInterval)
	c.referee.requireAllCounted()
	return errors.Join(c.broken, c.referee.verdict())
}

// crashingLife is that of a crash loop, or of processes that end in either way.
func (c *churn) crashingLife() func() (time.Duration, bool) {
	if c.rand.IntN(2) == 0 {
		return func() (time.Duration, bool) { return time.Second, true }
	}
	return func() (time.Duration, bool) { return c.between(shortestLife, 4*time.Second), c.rand.IntN(3) > 0 }
}

func (c *churn) maybeNewDaemon() *agent {
	if c.rand.IntN(2) == 0 {
		return nil
	}
	daemon := c.startAgentOn(nil)
	daemon.serveProcesses()
	c.daemons = append(c.daemons, daemon)
	return daemon
}

// anyDaemon returns a healthy host's daemon, one without healthy processes, or nil.
func (c *churn) anyDaemon() *agent {
	if len(c.daemons) > 0 && c.rand.IntN(2) == 0 {
		return c.daemons[c.rand.IntN(len(c.daemons))]
	}
	return c.maybeNewDaemon()
}

func (c *churn) startAgentOn(daemon *agent) *agent {
	var server func() *agent
	if daemon != nil {
		server = func() *agent { return daemon }
	}
	a := c.startAgent(server)
	a.auditAlways()
	return a
}

func (c *churn) startJob(j job) {
	p := &caller{agent: c.startAgentOn(j.daemon)}
	if j.daemon != nil {
		c.say("agent %d joins below %d, with %.0f calls a second", p.id, j.daemon.id, j.perSecond)
	} else {
		c.say("agent %d joins, with %.0f calls a second", p.id, j.perSecond)
	}
	c.keepCalling(p, j.perSecond)
	life, crashes := j.life()
	c.after(life, func() {
		if c.faulting {
			c.end(p, crashes)
			c.startJob(j)
		}
	})
}

// end closes a process, or kills it. A death between two leaders is left to the other
// trials, since the promise makes an exception of it.
func (c *churn) end(p *caller, crashes bool) {
	p.leaving = true
	if l := c.leader(); crashes && l.serving() && !l.ledger.Recovering() {
		c.say("agent %d is killed", p.id)
		c.referee.noteDeath()
		c.noHandoverUntil = max(c.noHandoverUntil, c.now+c.roundTrip)
		p.stop()
		return
	}
	c.say("agent %d closes", p.id)
	p.do(func() { p.core.Close(p.clock()) })
	p.after(closeTimeout, p.stop)
}

// keepCalling varies each gap by half, so that a central count would refuse nothing.
func (c *churn) keepCalling(p *caller, perSecond float64) {
	gap := time.Duration(float64(time.Second) / perSecond)
	parts := []protocol.Part{{Key: c.key, Cost: 1}}
	done := func(r result) { c.referee.finish(p, r) }
	var next func()
	next = func() {
		if c.faulting && !p.leaving {
			p.after(c.between(gap/2, gap*3/2), next)
			c.referee.unanswered++
			p.decide(core.Spend, parts, done)
		}
	}
	p.after(gap, next)
}

func (c *churn) beginTerm() {
	l := c.elect(0)
	c.say("term %d begins", l.term)
	c.referee.termBegan, c.noHandoverUntil = c.now, c.now+2*protocol.DefaultInterval
	l.onSettled = func(missing []protocol.AgentID) { c.say("term %d settles, missing %v", l.term, missing) }
}

// handOverCleanly has the leader note who is absent, stop serving, and store a last checkpoint and roster.
func (c *churn) handOverCleanly() {
	l := c.leader()
	if !l.serving() || c.now < c.noHandoverUntil {
		return
	}
	c.say("the leader hands over")
	l.do(func() {
		l.ledger.NoteAbsent(l.clock())
		l.server.endAll()
		l.resigned, l.storeWanted = true, true
	})
	c.after(4*writeTime, func() { // Another write may have been under way.
		l.stop()
		c.beginTerm()
	})
}
