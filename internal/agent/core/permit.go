package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/share"
)

// peakUse is the most permits that were in use in this second and in the one before.
type peakUse struct {
	current, last int64
	from          time.Duration
}

func (p *peakUse) note(inUse int64) { p.current = max(p.current, inUse) }

func (p *peakUse) read(now time.Duration, inUse int64) int64 {
	if now-p.from >= time.Second {
		*p = peakUse{current: inUse, last: p.current, from: now}
	}
	return max(p.current, p.last)
}

// permitDemand is how many permits this process would like.
func (e *entry) permitDemand(now time.Duration) int64 {
	h := e.holding()
	if h == nil {
		return 0
	}
	wanted := h.book.Pinned()
	peak := h.peak.read(now, wanted)
	if now-h.refusedAt <= 2*e.server().Interval() {
		return e.limit().Burst // A refusal does not say how many would have been enough.
	}
	if e.hasWaiters() {
		wanted += e.waiters().Cost()
	}
	if h.keep.unheard(e.server()) {
		wanted = max(wanted, 1) // The server forgets a holder that has nothing and wants nothing.
	}
	return max(peak, wanted)
}

// inUse returns the host's permits that are acquired. It may be called on nil, like the next.
func (h *holding) inUse() int64 {
	if h != nil {
		if book, ok := h.book.(*share.Permits); ok {
			return book.InUse()
		}
	}
	return 0
}

// untoldInUse returns how many more that is than the server knows of.
func (h *holding) untoldInUse() int64 {
	if h == nil {
		return 0
	}
	return h.inUse() - h.toldInUse
}

func (e *entry) takePermits(now time.Duration, count int64, from source) {
	h := e.needHolding(now)
	h.book.Spend(count)
	h.peak.note(h.book.Pinned())
	h.usedAt = now
	e.view.Level -= count
	if from != fromServer {
		e.addCharge(now, charge{now, count, protocol.FromShare}) // This is only for the server to show.
	}
	e.note(now)
}

// Release returns a permit that was acquired at the given time, or at zero if
// its rule has no target latency.
func (c *Core) Release(now time.Duration, t *Table, key string, acquired time.Duration) {
	t.with(now, key, func(e *entry) {
		h := e.holding()
		if h == nil || !e.lendsPermits() || h.book.Pinned() == 0 {
			return // The rule has become another kind.
		}
		h.book.Unpin(1, 0)
		h.usedAt = now
		e.view.Level = min(e.view.Level+1, e.limit().Burst)
		if acquired > 0 {
			e.needParts().unreported.addHolds(1, max(now-acquired, 0))
		}
		e.passOn(now)
		if acquired == 0 {
			e.issueBatch(now, 1, fromShare)
		}
	})
}

// Acquire takes a permit without the lock, if the host has one to spare. Unlike
// a bucket's batch it needs the time, since no permit may outlive the lease.
func (c *Core) Acquire(now time.Duration, f Found) (remaining int64, ok bool) {
	b := f.entry.batch()
	if b == nil || !c.session.Leased(now) {
		return 0, false
	}
	return f.entry.takeFrom(&b.permits, 1)
}

// Release returns a permit without the lock, if nobody is waiting for it.
func (f Found) Release() bool {
	b := f.entry.batch()
	return b != nil && b.permits.putBack(1)
}

// issuePermits sets the host's idle permits out for Acquire, unless somebody
// waits for them: a caller, a process, or the server after a cut.
func (e *entry) issuePermits() {
	h := e.holding()
	idle := h.book.Reserve()
	all := idle + h.book.Pinned()
	if idle < 0 || all == 0 || all > maxInWord || h.lends() || e.hasWaiters() || e.host().closing.Load() {
		return
	}
	if h.keep.span > 0 {
		return // Remote callers take the lock anyway.
	}
	b := e.needBatch()
	h.book.Pin(idle)
	b.issued, b.from, b.idlePermits = all, fromShare, idle
	e.view.Level -= idle
	e.front.beyond.Store(e.remaining())
	b.permits.fill(all, idle)
}

// settlePermits takes back the idle permits. Those in use stay pinned.
func (e *entry) settlePermits(now time.Duration, b *batch) {
	calls, idle := b.permits.collect()
	b.issued = 0
	h := e.holding()
	h.book.Unpin(idle, 0)
	e.view.Level += idle
	if calls > 0 {
		h.peak.note(max(h.book.Pinned(), 1))
		h.usedAt = now
		e.table().counts.admitted.Add(calls)
		e.addCharge(now, charge{now, calls, protocol.FromShare})
	}
	if idle != b.idlePermits {
		e.note(now)
	}
}
