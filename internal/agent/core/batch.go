package core

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ration-limiter/ration/internal/base/keyed"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// A lane's word packs three counts, so that one compare-and-swap decides a call.
const (
	tokenBits   = 24
	tokenMask   = 1<<tokenBits - 1
	issuedShift = tokenBits
	callsShift  = 2 * tokenBits
	oneCall     = 1 << callsShift
	lastCall    = 1<<64 - oneCall
	// inUse stands in a word that TakeAll holds. It has no tokens.
	inUse = lastCall
	// spread stands in an entry's own word while lanes replace it.
	spread = lastCall | 1<<issuedShift

	// batchCalls is the most calls that one clock read serves.
	batchCalls = 1024
	// burstDivisor keeps a batch within 1% of the burst, which is all that a
	// frozen process can spend after its lease.
	burstDivisor = 100
	// collisionsToSpread is how often callers must collide in one batch before
	// each gets a lane of its own.
	collisionsToSpread = 4
	maxLanes           = 64
)

// batch is a few tokens taken out of an entry, which calls spend without a lock
// or a clock. They stay inside the share's cap, and are taken back whenever the
// entry is locked, which is at least once an interval.
type batch struct {
	// lanes replace the entry's own word once several cores spend at the same time.
	lanes atomic.Pointer[[]lane]
	// Until refuseUntil, calls that cost refuseCost are refused without a lock.
	refuseUntil, refuseCost, retryAt atomic.Int64
	refusals                         atomic.Int64
	collisions                       atomic.Int32
	// permits is the word of a concurrency limit.
	permits atomic.Uint64

	// Guarded by the entry's lock.
	from   source
	issued int64
}

type lane struct {
	word atomic.Uint64
	_    [56]byte // the rest of a cache line
}

// word returns the word that the caller spends from.
func (e *entry) word() *atomic.Uint64 {
	if e.own.Load() != spread {
		return &e.own
	}
	return e.lane()
}

// lane tells goroutines apart by where their stacks are, which costs nothing and
// is wrong only at the price of speed.
func (e *entry) lane() *atomic.Uint64 {
	lanes := e.batch().lanes.Load()
	if lanes == nil {
		return &e.own
	}
	var marker byte
	const stackBits = 11
	stack := uint64(uintptr(unsafe.Pointer(&marker))) >> stackBits
	return &(*lanes)[stack*keyed.Golden>>(64-bits.Len(maxLanes-1))&uint64(len(*lanes)-1)].word
}

// batch returns the entry's batch. It is nil if either is.
func (e *entry) batch() *batch {
	if e != nil {
		if d := e.detail.Load(); d != nil {
			return d.batch.Load()
		}
	}
	return nil
}

func (e *entry) obtainBatch() *batch {
	b := e.batch()
	if b == nil {
		b = &batch{}
		e.more().batch.Store(b)
	}
	return b
}

// Found is the result of looking a key up, which the steps of one call share.
type Found struct{ entry *entry }

// Find looks a key up.
func (t *Table) Find(key string) Found { return Found{t.index.Find(key)} }

// TakeOwn is Take's commonest case, in a form that is small enough to inline. If
// it fails, remaining means nothing and Take may yet succeed.
func (f Found) TakeOwn(cost int64, remaining *int64) bool {
	if f.entry == nil || cost <= 0 {
		return false
	}
	old := f.entry.own.Load()
	left := int64(old&tokenMask) - cost
	*remaining = f.entry.beyond.Load() + left
	return left >= 0 && old < lastCall-oneCall && f.entry.own.CompareAndSwap(old, old+oneCall-uint64(cost))
}

// Stocked reports whether Take may succeed where TakeOwn has not: the batch is
// in lanes, or has the tokens after all.
func (f Found) Stocked() bool {
	return f.entry != nil && (f.entry.own.Load() == spread || f.entry.own.Load()&tokenMask > 0)
}

// Take admits a call from a busy key's batch, if it can. It returns what then
// remains, and false if the call needs Decide. A cost of zero only looks.
func (f Found) Take(cost int64) (remaining int64, ok bool) { return f.entry.take(nil, cost) }

// Retake is Take after TakeOwn has failed, most likely by colliding with another caller.
func (f Found) Retake(cost int64) (remaining int64, ok bool) {
	if remaining, ok = f.Take(cost); ok && cost > 0 && f.entry.own.Load() != spread {
		f.entry.batch().collisions.Add(1)
	}
	return remaining, ok
}

// take spends from a word, which is the caller's if it is nil.
func (e *entry) take(word *atomic.Uint64, cost int64) (remaining int64, ok bool) {
	if e == nil || cost < 0 {
		return 0, false
	}
	if word == nil {
		word = e.word()
	}
	for ; ; e.batch().collisions.Add(1) {
		old := word.Load()
		left := int64(old&tokenMask) - cost
		if left < 0 || old >= lastCall-oneCall {
			return 0, false
		}
		if cost == 0 {
			return e.beyond.Load() + left, left > 0
		}
		if word.CompareAndSwap(old, old+oneCall-uint64(cost)) {
			return e.beyond.Load() + left, true
		}
	}
}

// takeAgain tries the batch that another caller may be issuing. Locking the
// entry would take that batch back, and send that caller here in turn.
func (r *Request) takeAgain() (remaining int64, ok bool) {
	if r.Verb != Spend || r.Found.entry.batch() == nil {
		return 0, false
	}
	r.Found.entry.mu.Lock()
	defer r.Found.entry.mu.Unlock()
	return r.Found.Take(r.Cost)
}

// Draw is a cost to take from a key's batch.
type Draw struct {
	Found
	Cost int64

	word *atomic.Uint64
	old  uint64
}

// TakeAll is Take for several keys. It returns the index of the one with the
// least left. It holds each batch's word while it tries the next, so that it can
// leave them all as they were.
func TakeAll(draws []Draw) (least int, remaining int64, ok bool) {
	held := 0
	for remaining = Unlimited; held < len(draws); held++ {
		d := &draws[held]
		if d.entry == nil || d.Cost <= 0 {
			break
		}
		d.word = d.entry.word()
		d.old = d.word.Load()
		left, next := int64(d.old&tokenMask)-d.Cost, uint64(inUse)
		if held == len(draws)-1 {
			next = d.old + oneCall - uint64(d.Cost)
		}
		if left < 0 || d.old >= lastCall-oneCall || !d.word.CompareAndSwap(d.old, next) {
			break
		}
		if left += d.entry.beyond.Load(); left < remaining {
			least, remaining = held, left
		}
	}
	ok = held == len(draws)
	for i := range min(held, len(draws)-1) {
		d := &draws[i]
		if ok {
			d.old += oneCall - uint64(d.Cost)
		}
		d.word.Store(d.old)
	}
	return least, remaining, ok
}

// Refund puts tokens back into the batch that they came from, if it can.
func (f Found) Refund(tokens int64) bool {
	return f.entry != nil && tokens > 0 && tokens <= tokenMask && putBack(f.entry.word(), tokens)
}

func putBack(word *atomic.Uint64, tokens int64) bool {
	old := word.Load()
	return old != spread && old&tokenMask+uint64(tokens) <= old>>issuedShift&tokenMask && word.CompareAndSwap(old, old+uint64(tokens))
}

// repeatRefusal lets calls of the same cost be refused without the lock until
// a token may have come.
func (c *Core) repeatRefusal(now time.Duration, e *entry, cost int64, p plan) {
	if p.outage || p.stands <= 0 || p.wait > tokens.Forever/2 || e.policy.rule.Shadow || e.is(loose) || e.detail.Load() == nil || !e.drum(now) {
		return
	}
	b := e.obtainBatch()
	b.refuseCost.Store(cost)
	b.retryAt.Store(int64(tokens.Add(now, p.wait)))
	e.beyond.Store(min(e.remaining(), cost-1))
	b.refuseUntil.Store(int64(now + min(p.stands, c.every())))
	c.activate(e)
}

// beatBits makes a beat about 17 ms.
const beatBits = 24

// drum counts a call, and reports whether there have been several in this beat.
func (e *entry) drum(now time.Duration) bool {
	if beat := uint8(now >> beatBits); beat != e.beat {
		e.beat, e.calls = beat, 0
	}
	e.calls = min(e.calls+1, busyCalls)
	return e.calls == busyCalls
}

// issueBatch follows a local admission of a busy key.
func (c *Core) issueBatch(now time.Duration, e *entry, cost int64, from source) {
	limit := e.policy.limit
	var size int64
	switch {
	case e.paused(now):
		return
	case limit.Kind == rules.Concurrency && from == fromShare:
		c.issuePermits(e)
		return
	case limit.Kind != rules.Bucket || cost == 0:
		return
	case from == fromShare && c.leased(now+2*c.every()):
		size = e.holding().largestBatch(limit)
	case from == fromView && e.drum(now):
		size = e.view.Level / 2
	}
	size = min(size, limit.Burst/burstDivisor)
	if size < 2*cost || cost > tokenMask/2 {
		return
	}
	d := e.more()
	b, ways := e.obtainBatch(), int64(1)
	if b.collisions.Load() >= collisionsToSpread && b.lanes.Load() == nil && size >= batchCalls*cost {
		lanes := make([]lane, min(4<<bits.Len(uint(runtime.GOMAXPROCS(0)-1))<<1, maxLanes))
		b.lanes.Store(&lanes)
	}
	lanes := b.lanes.Load()
	if lanes != nil {
		if ways = int64(len(*lanes)); size < 2*cost*ways {
			b.lanes.Store(nil)
			lanes, ways = nil, 1
		}
	}
	each := min(size/ways, batchCalls*cost*ways, tokenMask)
	b.issued, b.from = each*ways, from
	e.beyond.Store(max(e.view.Level-each, 0))
	if from == fromShare {
		d.held.Reserve.Level -= b.issued
		d.held.Pinned += b.issued
	} else {
		e.view.Level -= b.issued
	}
	word := uint64(each<<issuedShift | each)
	if lanes == nil {
		e.own.Store(word)
	} else {
		e.own.Store(spread)
		for i := range *lanes {
			(*lanes)[i].word.Store(word)
		}
	}
	c.activate(e)
}

// settleBatch counts what was decided without the lock, and takes back the rest.
func (c *Core) settleBatch(now time.Duration, e *entry, b *batch) {
	d, counts := e.detail.Load(), &e.policy.table.counts
	if b.refuseUntil.Load() != 0 {
		b.refuseUntil.Store(0)
	}
	if b.refusals.Load() > 0 {
		calls := b.refusals.Swap(0)
		cost := min(tokens.MulDiv(calls, b.refuseCost.Load(), 1), protocol.MaxCount)
		counts.refused.Add(calls)
		d.meter.count(now, calls, cost)
		c.noteRefused(now, e, cost)
	}
	if b.issued == 0 {
		return
	}
	var calls, left int64
	collect := func(word *atomic.Uint64) {
		old := word.Load()
		for ; old == inUse || !word.CompareAndSwap(old, 0); old = word.Load() {
			runtime.Gosched() // TakeAll holds a word for nanoseconds, and takes no lock.
		}
		calls, left = calls+int64(old>>callsShift), left+int64(old&tokenMask)
	}
	if e.permits() {
		collect(&b.permits)
		c.settlePermits(now, e, calls, left)
		return
	}
	if lanes := b.lanes.Load(); lanes == nil {
		collect(&e.own)
	} else {
		for i := range *lanes {
			collect(&(*lanes)[i].word)
		}
	}
	spent := b.issued - left
	if h := d.held; b.from == fromShare {
		now = max(now, c.now())
		h.Advance(now)
		h.Pinned -= b.issued
		h.Credit(left)
	} else {
		e.view.Level += b.issued
	}
	b.issued = 0
	if calls > 0 {
		b.collisions.Store(b.collisions.Load() / 2)
		counts.admitted.Add(calls)
		d.meter.count(now, calls, spent)
		e.flags |= touched
		if c.count(now, e, spent, b.from); b.from == fromShare {
			c.noteSpend(now, e, spent)
		}
	}
}
