package sim

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// heldPermits is one agent's permits. They count for as long as it keeps a lease
// without a break, whichever leader or daemon renews that.
type heldPermits struct {
	count int64
	// lease numbers the unbroken leases, and until is when the present one ends.
	lease int
	until time.Duration
}

func (p *heldPermits) renew(now, until time.Duration) {
	if now >= p.until {
		p.lapse()
	}
	p.until = max(p.until, until)
}

// lapse stops counting the permits, which the fleet may have given to others.
func (p *heldPermits) lapse() {
	p.count = 0
	p.lease++
}

// acquire counts a permit. A trial has at most one concurrency rule.
func (j *judge) acquire(c *trialCall) {
	held := &j.agents[c.agent].permits
	c.lease = held.lease
	var inUse int64
	if c.remote && j.trial.now < held.until {
		inUse++
	} else if !c.remote {
		held.count++
	}
	j.remote = slices.DeleteFunc(j.remote, func(p *remotePermit) bool { return p.countsUntil <= j.trial.now })
	inUse += int64(len(j.remote))
	for a, o := range j.agents {
		if !a.dead && j.trial.now < o.permits.until {
			inUse += o.permits.count
		}
	}
	if rule := c.subject.rule; inUse > rule.Limit.Burst {
		j.fail("rule %s has %d permits in use, of %d", rule.Name, inUse, rule.Limit.Burst)
	}
}

// issued counts a remote permit from now on, if its daemon has a lease.
func (j *judge) issued(p *remotePermit) {
	if j.trial.now < j.agents[p.at].permits.until {
		j.remote = append(j.remote, p)
	}
}

// renew extends a remote permit, if the leader has heard that its daemon has it.
func (j *judge) renew(p *remotePermit) {
	now, until := j.trial.now, j.agents[p.at].permits.until
	if now < p.countsUntil && now < until && until-protocol.Lease > p.since+protocol.DefaultInterval {
		p.countsUntil = now + p.ticket.TTL
	}
}

// forgetRemote stops counting the permits of a daemon that was lost together with its leader.
func (j *judge) forgetRemote(daemon protocol.AgentID) {
	j.remote = slices.DeleteFunc(j.remote, func(p *remotePermit) bool { return slices.Contains(p.daemons, daemon) })
}

func (j *judge) release(c *trialCall) {
	if held := &j.agents[c.agent].permits; held.lease == c.lease {
		held.count--
	}
}

// closed notes that an agent has given up its permits.
func (j *judge) closed(a *agent) { j.agents[a].permits.lapse() }
