package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// keep is how long a daemon's remote callers may hold a key's permits. Should the daemon
// die, the leader keeps its share for that long. So the leader must know of a ttl before
// a permit is issued for it from the share.
type keep struct {
	span     time.Duration
	neededAt time.Duration
	// toldAt is when a report first carried the span, or Forever.
	toldAt time.Duration
	// The leader keeps nothing of what it takes to be lent to processes. lent is the most
	// that it may take that to be, until it has answered the report sent at fellAt.
	lent, fellTo int64
	fellAt       time.Duration
}

func (k *keep) need(now, ttl time.Duration) {
	switch {
	case ttl > k.span:
		k.span, k.neededAt, k.toldAt = ttl, now, tokens.Forever
	case ttl == k.span || now-k.neededAt > protocol.Lease:
		k.span, k.neededAt = ttl, now
	}
}

// tell fills in a usage, when so many permits are lent to processes.
func (k *keep) tell(now time.Duration, server *upstream.Status, lent int64, usage *protocol.Usage) {
	if k.span == 0 {
		return
	}
	k.toldAt = min(k.toldAt, now)
	if lent != k.fellTo {
		k.lent, k.fellTo, k.fellAt = max(k.lentAsHeard(server), lent), lent, now
	}
	usage.Keep, usage.Lent = k.span, min(lent, rules.MaxTokens)
}

func answered(server *upstream.Status, sentAt time.Duration) bool {
	return server.LeaseUntil()-protocol.Lease >= sentAt
}

// unheard reports whether the server has yet to answer a report that carried the span.
func (k *keep) unheard(server *upstream.Status) bool {
	return k.span > 0 && !answered(server, k.toldAt)
}

func (k *keep) lentAsHeard(server *upstream.Status) int64 {
	if answered(server, k.fellAt) {
		return k.fellTo
	}
	return k.lent
}

// wouldBeKept reports whether the leader would keep a cost that the share pays, were that for a remote caller.
func (h *holding) wouldBeKept(server *upstream.Status, cost int64) bool {
	if h.keep.span == 0 {
		return true
	}
	cameBack := max(h.keep.lentAsHeard(server)-h.book.Lent().Cap, 0)
	return !h.keep.unheard(server) && h.has(cost+cameBack)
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
