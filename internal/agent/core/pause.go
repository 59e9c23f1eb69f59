package core

import (
	"math"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
)

// unsent marks a pause that no report has carried yet.
const unsent = math.MaxUint64

// pause is how long a key refuses everything.
type pause struct {
	until time.Duration
	// seq is the report that carries this host's own pause. Until that has been
	// counted, a state without a pause does not lift it.
	seq uint64
}

// take returns this host's own pause, if no report has carried it.
func (p *pause) take(now time.Duration, seq uint64) time.Duration {
	if p.seq != unsent {
		return 0
	}
	p.seq = seq
	return min(max(p.until-now, 0), protocol.MaxPause)
}

// paused returns how much longer the key is paused.
func (e *entry) paused(now time.Duration) time.Duration {
	if p := e.parts.Load(); p != nil {
		return max(p.pause.until-now, 0)
	}
	return 0
}

// planPause refuses until the pause is over and the cost is there.
func (e *entry) planPause(now time.Duration, cost int64, mayAsk bool) plan {
	server := e.server()
	repeated := !e.optimistic() && e.needParts().pause.seq != unsent
	wait, known := e.knownWait(now, cost)
	if !known && repeated && mayAsk && !server.Lost() && !e.unserved() && e.mayRecheck(now) {
		return plan{source: fromServer}
	}
	// The server's pause may have begun a journey later.
	wait = max(wait, e.paused(now)+server.RoundTrip())
	return plan{source: nowhere, wait: wait, stands: e.paused(now), repeated: repeated}
}

// beginPause pauses the key here, and has the server pause it everywhere.
func (e *entry) beginPause(now, span time.Duration) {
	if span > e.paused(now) {
		e.needParts().pause.seq = unsent
		e.pauseUntil(now, now+span)
		e.hurry(now)
	}
}

// pauseUntil never shortens a pause.
func (e *entry) pauseUntil(now, until time.Duration) {
	left := e.paused(now)
	if until <= now+left {
		return
	}
	e.needParts().pause.until = until
	// Each state repeats the pause, a little later for its journey.
	news := left == 0 || until-now-left > e.server().Interval()
	if relay := e.host().relay.Load(); relay != nil && news {
		relay.tellEveryone(now, e)
	}
	e.serveWaiters(now)
}
