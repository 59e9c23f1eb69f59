package sim

import "time"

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
	held.count++
	c.lease = held.lease
	var inUse int64
	for a, o := range j.agents {
		if !a.dead && j.trial.now < o.permits.until {
			inUse += o.permits.count
		}
	}
	if rule := c.subject.rule; inUse > rule.Limit.Burst {
		j.fail("rule %s has %d permits in use, of %d", rule.Name, inUse, rule.Limit.Burst)
	}
}

func (j *judge) release(c *trialCall) {
	if held := &j.agents[c.agent].permits; held.lease == c.lease {
		held.count--
	}
}

// closed notes that an agent has given up its permits.
func (j *judge) closed(a *agent) { j.agents[a].permits.lapse() }
