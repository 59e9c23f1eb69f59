package sim

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// trustMargin is how long before its lease ends a leader stops trusting it.
const trustMargin = 200 * time.Millisecond

func (t *trial) injectFault() {
	if !t.faulting {
		return
	}
	faults := []func(){
		t.handOver, t.killLeader, t.freezeLeader, t.usurp, t.usurp, t.stopEtcd, t.partLeaderFromEtcd, t.killEverything,
		t.cutStream, t.strand, t.partition, t.partition, t.slowDown, t.moveAway, t.stepWall, t.replaceAgent, t.replaceAgent, t.freezeAgent,
		func() { t.editRules(t.rules == t.full) },
	}
	faults[t.rand.IntN(len(faults))]()
	// Half of the faults strike while the last is still being dealt with.
	gap := t.between(0, 3*time.Second)
	if t.rand.IntN(2) == 0 {
		gap /= 30
	}
	t.after(gap, t.injectFault)
}

// outageSpan is sometimes less than a timeout, and sometimes more than a lease.
func (t *trial) outageSpan() time.Duration {
	return t.between(time.Millisecond, protocol.Lease*3/2) >> t.rand.IntN(4)
}

// succeed elects the next leader after a delay, unless another fault has.
func (t *trial) succeed(old *leader, delay, overlap time.Duration) {
	t.after(delay, func() {
		if wait := t.etcd.downUntil - t.now; wait > 0 {
			t.succeed(old, wait+electionTTL, overlap)
		} else if t.etcd.term == old.term {
			// A deposed leader's mark outlasts its successor, if that one is brief.
			for _, l := range t.leaders {
				if l.trusted() {
					overlap = electionTTL
					l.trust(min(l.trustedUntil, t.now+t.between(0, electionTTL-trustMargin)))
				}
			}
			t.newTerm(overlap)
		}
	})
}

func (t *trial) handOver() {
	if l := t.leader(); l.running() {
		t.say("the leader hands over")
		l.stop()
		t.succeed(l, writeTime, 0)
	}
}

func (t *trial) killLeader() {
	l := t.leader()
	t.say("the leader is killed")
	l.stop()
	t.succeed(l, t.between(writeTime, 100*time.Millisecond), electionTTL)
}

func (t *trial) freezeLeader() {
	l, span := t.leader(), t.outageSpan()
	if !l.running() {
		return
	}
	t.say("the leader freezes for %v", span)
	if l.frozenUntil = t.now + span; span > electionTTL-trustMargin {
		l.trust(min(l.trustedUntil, t.now+electionTTL-trustMargin))
		t.succeed(l, electionTTL, 0)
	}
}

// usurp deposes a leader that is alive, and goes on serving whoever reaches it.
func (t *trial) usurp() {
	t.say("a standby deposes the leader by mistake")
	t.succeed(t.leader(), 0, electionTTL)
	for range 8 {
		t.after(t.between(0, electionTTL)>>t.rand.IntN(5), t.cutStream)
	}
}

func (t *trial) stopEtcd() {
	l, span := t.leader(), 2*t.outageSpan()
	t.say("etcd is down for %v", span)
	if t.etcd.downUntil = max(t.etcd.downUntil, t.now+span); span < electionTTL-trustMargin || l.trustedUntil != never {
		return
	}
	l.trust(t.now + electionTTL - trustMargin)
	if t.rand.IntN(2) == 0 {
		t.succeed(l, span, 0)
		return
	}
	// etcd extends every lease when it comes back, so the term may go on.
	t.after(span, func() {
		if t.etcd.term == l.term && t.now >= t.etcd.downUntil && !l.dead {
			l.trust(never)
		} else {
			t.succeed(l, electionTTL, 0)
		}
	})
}

// partLeaderFromEtcd leaves a leader to serve, unconfirmed, beside its successor.
func (t *trial) partLeaderFromEtcd() {
	l, span := t.leader(), electionTTL+2*t.outageSpan()
	if l.trustedUntil != never {
		return
	}
	t.say("the leader is cut from etcd for %v", span)
	l.cutUntil = t.now + span
	l.trust(t.now + electionTTL - trustMargin)
	t.succeed(l, electionTTL, 0)
}

func (t *trial) killEverything() {
	if t.rand.IntN(3) > 0 {
		return
	}
	t.killLeader()
	for _, s := range t.hosts {
		t.say("agent %d is killed", s.agent.id)
		s.agent.stop()
		t.startHost(s)
	}
}

// victim picks an agent. Its index among the site's processes is -1 for the host's own.
func (t *trial) victim() (*agent, *site, int) {
	s := t.hosts[t.rand.IntN(len(t.hosts))]
	i := t.rand.IntN(1 + len(s.processes))
	return s.callers()[i], s, i - 1
}

func (t *trial) cutStream() {
	if a, _, _ := t.victim(); a.stream != nil {
		t.say("agent %d loses its connection", a.id)
		s := a.stream
		s.server.do(s.end)
		if t.rand.IntN(2) == 0 { // What was on the way is lost.
			a.do(a.disconnect)
		}
	}
}

// strand breaks a host's connection and keeps it away, alive, through a failover.
func (t *trial) strand() {
	a := t.hosts[t.rand.IntN(len(t.hosts))].agent
	if a.stream == nil {
		return
	}
	until := t.now + t.outageSpan()
	t.say("agent %d is stranded until %v", a.id, until)
	a.path.up.blockedUntil, a.path.down.blockedUntil = until, until
	a.stream.server.do(a.stream.end)
	t.after(t.between(0, 500*time.Millisecond), t.handOver)
}

func (t *trial) partition() {
	a, _, _ := t.victim()
	until, ways := t.now+t.outageSpan(), 1+t.rand.IntN(3)
	t.say("agent %d is cut off (up %v, down %v) until %v", a.id, ways&1 != 0, ways&2 != 0, until)
	if ways&1 != 0 {
		a.path.up.blockedUntil = until
	}
	if ways&2 != 0 {
		a.path.down.blockedUntil = until
	}
}

func (t *trial) slowDown() {
	a, _, _ := t.victim()
	a.path.slowUntil, a.path.slowBy = t.now+t.outageSpan(), t.between(0, 600*time.Millisecond)
	t.say("agent %d's messages take up to %v until %v", a.id, a.path.slowBy, a.path.slowUntil)
}

// moveAway makes a host's link steadily slow, sometimes beyond the furthest that is served.
func (t *trial) moveAway() {
	a, span := t.hosts[t.rand.IntN(len(t.hosts))].agent, 2*t.outageSpan()
	a.path.roundTrip = t.between(50*time.Millisecond, protocol.MaxRoundTrip*3/2)
	t.say("agent %d is %v away for %v", a.id, a.path.roundTrip, span)
	t.after(span, func() { a.path.roundTrip = t.roundTrip })
}

// stepWall puts a running leader's wall clock wrong by hours to a year, and later right again.
func (t *trial) stepWall() {
	const year = 365 * 24 * time.Hour
	l, span := t.leader(), t.outageSpan()
	l.wallError = t.between(-year, year) >> t.rand.IntN(12)
	t.say("the leader's wall clock is off by %v for %v", l.wallError, span)
	t.after(span, func() { l.wallError = 0 })
	if left := t.midnight - t.now; left > 0 && left < span {
		t.midnightDoubt = max(t.midnightDoubt, time.Duration(maxDrift*float64(left)))
	}
}

func (t *trial) replaceAgent() {
	a, s, i := t.victim()
	if t.rand.IntN(2) == 0 {
		t.say("agent %d is killed", a.id)
		a.stop()
	} else {
		t.say("agent %d closes", a.id)
		a.do(func() {
			t.judge.closed(a)
			a.core.Close(a.clock())
		})
		a.after(closeTimeout, a.stop)
	}
	if i < 0 {
		t.startHost(s)
	} else {
		t.startProcess(s, i)
	}
}

func (t *trial) freezeAgent() {
	if a, _, _ := t.victim(); a.running() {
		a.frozenUntil = t.now + t.outageSpan()
		t.say("agent %d freezes until %v", a.id, a.frozenUntil)
		t.judge.freezes++
	}
}

func (t *trial) editRules(lower bool) {
	set := t.full
	if lower {
		set = t.lowered
	}
	if set == t.rules {
		return
	}
	t.say("the rules are edited (lowered %v)", lower)
	t.rules = set
	for _, l := range t.leaders {
		l.after(writeTime, func() { l.ledger.SetRules(l.clock(), t.rules) })
	}
}
