package core

import (
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
)

// Acquire takes a permit without the lock, if the host has one to spare. Unlike
// a bucket's batch it needs the time, since no permit may outlive the lease.
func (c *Core) Acquire(now time.Duration, f Found) (remaining int64, ok bool) {
	b := f.entry.batch()
	if b == nil || !c.leased(now) {
		return 0, false
	}
	return f.entry.take(&b.permits, 1)
}

// Release returns a permit without the lock, if nobody is waiting for it.
func (f Found) Release() bool {
	b := f.entry.batch()
	return b != nil && putBack(&b.permits, 1)
}

// issuePermits sets the host's idle permits out for Acquire, unless somebody
// waits for them: a caller, a process, or the leader after a cut.
func (c *Core) issuePermits(e *entry) {
	h := e.holding()
	idle, all := h.Reserve.Level, h.Reserve.Level+h.Pinned
	if idle < 0 || all == 0 || all > tokenMask || h.Shared() || e.detail.Load().queue.total() > 0 || c.closing.Load() {
		return
	}
	b := e.obtainBatch()
	h.Reserve.Level, h.Pinned = 0, all
	b.issued, b.from, h.idleIssued = all, fromShare, idle
	e.beyond.Store(max(e.view.Level-idle, 0))
	e.view.Level -= idle
	b.permits.Store(uint64(all<<issuedShift | idle))
}

// settlePermits takes back the idle permits. Those in use stay pinned.
func (c *Core) settlePermits(now time.Duration, e *entry, calls, idle int64) {
	h := e.holding()
	e.batch().issued = 0
	h.Pinned -= idle
	h.Credit(0)
	e.view.Level += idle
	if calls > 0 {
		h.peak, h.usedAt = max(h.peak, h.Pinned, 1), now
		e.policy.table.counts.admitted.Add(calls)
		accumulate(&e.detail.Load().tally.spent, calls)
	}
	if calls > 0 || idle != h.idleIssued {
		c.note(now, e)
	}
}

// Release returns a permit that was acquired at the given time, or at zero if
// its rule has no target latency.
func (c *Core) Release(now time.Duration, t *Table, key string, acquired time.Duration) {
	e := c.lock(now, t, key)
	if e == nil {
		return
	}
	defer e.mu.Unlock()
	h := e.holding()
	if h == nil || h.Pinned == 0 {
		return
	}
	h.Pinned--
	h.usedAt = now
	e.view.Level = min(e.view.Level+1, e.policy.limit.Burst)
	if acquired > 0 {
		t := &e.more().tally
		t.holds, t.holdTime = t.holds+1, tokens.Add(t.holdTime, max(now-acquired, 0))
	}
	c.passOn(now, e)
	if e.permits() && acquired == 0 {
		c.issueBatch(now, e, 1, fromShare)
	}
}
