package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

// keep is how long a daemon's remote callers may hold a key's permits. Should the daemon
// die, the leader keeps its share for that long. So the leader must know of a ttl before
// a permit is issued for it from the share.
type keep struct {
	span     time.Duration
	neededAt time.Duration
	// toldAt is when a report first carried the span, or Forever.
	toldAt time.Duration
}

func (k *keep) need(now, ttl time.Duration) {
	switch {
	case ttl > k.span:
		*k = keep{span: ttl, neededAt: now, toldAt: tokens.Forever}
	case ttl == k.span || now-k.neededAt > protocol.Lease:
		k.span, k.neededAt = ttl, now
	}
}

func (k *keep) tell(now time.Duration) time.Duration {
	k.toldAt = min(k.toldAt, now)
	return k.span
}

// unheard reports whether the server has yet to answer a report that carried the span.
func (k *keep) unheard(server *upstream.Status) bool {
	return k.span > 0 && server.LeaseUntil()-protocol.Lease < k.toldAt
}

// KeepPermits comes before a permit is acquired, or renewed, for a remote caller.
func (c *Core) KeepPermits(now time.Duration, t *Table, key string, ttl time.Duration) {
	request := Request{Table: t, Key: key, Verb: Look}
	e, _ := request.enter(now) // The call itself will find any mistake.
	if e == nil {
		return
	}
	defer e.mu.Unlock()
	if !e.lendsPermits() || e.is(untracked) {
		return
	}
	h := e.needHolding(now)
	h.keep.need(now, ttl)
	if h.keep.toldAt == tokens.Forever {
		e.hurry(now)
	}
}
