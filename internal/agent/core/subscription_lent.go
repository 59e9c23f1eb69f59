package core

import (
	"sync"
	"sync/atomic"

	"github.com/ration-limiter/ration/internal/agent/upstream"
	"github.com/ration-limiter/ration/internal/allowance"
	"github.com/ration-limiter/ration/internal/base/fifo"
	"github.com/ration-limiter/ration/internal/protocol/session"
)

// This file is what a daemon must do because its processes have parts of its allowance.

// division keeps any part from growing while what another has given up may still be spent,
// and not renewed.
type division struct {
	// ownShrinks counts the times that the daemon's own part has fallen, and seenShrinks
	// is that with the book's count, as last seen.
	ownShrinks, seenShrinks int64
	// settledBy is the flush that reports all that was spent before then.
	settledBy uint64
}

// divide moves the parts towards an even split among the callers. What is too small to
// divide stays with the daemon, where it still spares the trip to the leader.
func (t *Table) divide(hasOwnCalls bool, flushes *flushes) {
	s, d := &t.subscription, &t.subscription.division
	if t.host.relay.Load() == nil {
		t.setOwn(s.size)
		return
	}
	var others int64
	if hasOwnCalls {
		others = 1
	}
	ownTarget := s.size - s.lent.Shrink(s.size, others)
	t.setOwn(min(s.own, ownTarget))
	free := s.size - s.own - s.lent.Booked()
	if shrinks := d.ownShrinks + s.lent.Shrinks(); shrinks != d.seenShrinks {
		d.seenShrinks, d.settledBy = shrinks, flushes.begun.Load()
	}
	if free > 0 && flushes.renewed >= d.settledBy {
		grown, _ := s.lent.Grow(free)
		t.setOwn(min(ownTarget, s.own+free-grown))
	}
}

// confirmer says which of the server's notices the whole host has carried out.
type confirmer struct {
	// heard is the server's last serial, and passedOn the book's for the last key that was closed.
	heard, passedOn uint64
	// The processes have yet to confirm awaited, which stands for the server's awaitedFor.
	awaited, awaitedFor uint64
	done                uint64
}

func (c *confirmer) confirmed(lent *allowance.Book) uint64 {
	for c.done < c.heard {
		if c.awaitedFor == c.done {
			c.awaited, c.awaitedFor = c.passedOn, c.heard
		}
		if booked, _ := lent.Unconfirmed(c.awaited); booked > 0 {
			break
		}
		c.done = c.awaitedFor
	}
	return c.done
}

// loss is how much of what dead processes held the server has been told of, on this
// stream. That stays booked until the report numbered seq is durable.
type loss struct {
	told int64
	seq  uint64
}

func (l *loss) untold(lent *allowance.Book, session *upstream.Session) int64 {
	if l.told > 0 && session.Durable(l.seq) {
		lent.Settle(l.told)
		l.told = 0
	}
	return lent.Lost() - l.told
}

// renewals is the reports of processes that wait for the daemon's own to be renewed.
// Its zero value is empty.
type renewals struct {
	mu      sync.Mutex
	waiting []renewal
}

type renewal struct {
	link *session.Link
	seq  uint64
	// flush passes the report's charges on.
	flush uint64
}

// add follows the taking of a report.
func (r *renewals) add(link *session.Link, seq uint64, flushes *atomic.Uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = append(r.waiting, renewal{link, seq, flushes.Load() + 1})
}

// renew lets the processes spend again what the flushes up to one have passed on.
func (r *renewals) renew(flush uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.waiting) > 0 && r.waiting[0].flush <= flush {
		first := fifo.Take(&r.waiting, 1)[0]
		first.link.Renew(first.seq)
	}
}

func (r *renewals) pending() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.waiting) > 0
}

// relayedLots is the processes' draws that the daemon has yet to pass on. Its zero value is empty.
type relayedLots struct {
	mu   sync.Mutex
	lots []lot
}

func (r *relayedLots) add(l lot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lots = append(r.lots, l)
}

func (r *relayedLots) take(lots []lot) []lot {
	r.mu.Lock()
	defer r.mu.Unlock()
	lots, r.lots = append(lots, r.lots...), nil
	return lots
}
