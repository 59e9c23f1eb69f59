package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// A refused call is told how long to wait. A refusal that the agent only repeats may
// name too short a wait for a larger cost, or for a call that has other keys too.
// The agent then asks after all, unless the key is being flooded.

// rechecksPerSecond is the most such asks for one key.
const rechecksPerSecond = 16

// perSecond counts something that may happen only so often.
type perSecond struct{ second, count int32 }

// take counts one more, and reports whether that is within most.
func (p *perSecond) take(now time.Duration, most int32) bool {
	if second := int32(now / time.Second); second != p.second {
		*p = perSecond{second: second}
	}
	p.count = min(p.count, most) + 1
	return p.count <= most
}

func (e *entry) mayRecheck(now time.Duration) bool {
	return e.needParts().rechecks.take(now, rechecksPerSecond)
}

// repeatRefusal plans a call that the server's last refusal covers. It reports
// false if the server should be asked for the wait.
func (e *entry) repeatRefusal(now time.Duration, cost int64, refill time.Duration) (plan, bool) {
	r := &e.needParts().refusal
	wait := r.retryAt - now
	switch {
	case cost == r.cost:
	case e.refillsSteadily():
		wait = max(wait, e.untilInView(cost))
	case !e.lendsPermits() && e.mayRecheck(now):
		return plan{}, false
	}
	return plan{source: nowhere, wait: min(wait, refill), stands: min(r.until-now, refill), outage: r.outage, repeated: true}, true
}

// untilInView is a bucket's wait as the view has it, with a margin for the server's own count.
func (e *entry) untilInView(cost int64) time.Duration {
	wait := e.view.Until(cost, e.limit().Rate)
	if wait == 0 || e.optimistic() {
		return wait
	}
	return tokens.Add(wait, e.server().RoundTrip())
}

// knownWait returns how long a cost must wait, going by what the server has just
// said. It reports false if only the server can tell.
func (e *entry) knownWait(now time.Duration, cost int64) (time.Duration, bool) {
	p := e.needParts()
	recent := p.heard.ever() && now-p.heard.sureAt <= protocol.MaxBlock
	switch {
	case e.view.Level >= cost || e.lendsPermits():
		return 0, recent
	case e.refillsSteadily():
		return e.untilInView(cost), recent
	case cost >= p.refusal.cost && p.refusal.retryAt > now:
		return p.refusal.retryAt - now, recent && cost == p.refusal.cost
	}
	return 0, false
}

// longestRefusal gathers the plans of a call's parts. The call cannot pass before
// the longest wait is over.
type longestRefusal struct {
	// refused is the entry of a part that is refused. about is the place of the part
	// with the longest wait: a pointer would move the call's parts to the heap.
	refused *entry
	about   int
	plan    plan
	// final is set if some refusal is the agent's own, which the server could not repeat.
	final bool
	// unsure is set if some part's wait is not known.
	unsure bool
}

func (l *longestRefusal) add(e *entry, place int, planned plan) {
	if planned.source != nowhere {
		return
	}
	l.consider(place, planned)
	l.refused = e
	l.final = l.final || !planned.repeated
}

func (l *longestRefusal) consider(place int, planned plan) {
	if l.refused == nil || planned.wait > l.plan.wait {
		l.about, l.plan = place, planned
	}
}

// addUnasked allows for the parts that would have had to ask.
func (l *longestRefusal) addUnasked(now time.Duration, parts []part) {
	for i := range parts {
		p := &parts[i]
		if p.source != fromServer {
			continue
		}
		wait, known := p.entry.knownWait(now, max(p.Cost, 1))
		l.unsure = l.unsure || !known
		l.consider(i, refuseFor(wait))
	}
}

// needsServer reports whether the whole call should be asked for after all.
func (l *longestRefusal) needsServer(now time.Duration) bool {
	return l.unsure && !l.final && l.refused.mayRecheck(now)
}
