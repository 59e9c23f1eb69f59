package core

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
)

const (
	// batchCalls is the most calls that one reading of the clock serves.
	batchCalls = 1024
	// burstDivisor keeps a batch within 1% of the burst, which is all that a
	// frozen process can spend after its lease.
	burstDivisor = 100
	// A batch's tokens count as spent when it is settled. So that this is soon, a
	// batch that is not trivial holds at most batchSpan of demand.
	batchSpan = 20 * time.Millisecond
	// collisionsForLanes is how often callers must collide in one batch before
	// each gets a lane of its own.
	collisionsForLanes = 4
	maxLanes           = 64
)

// batchFront is the part of a batch that lies in its entry's first cache line.
type batchFront struct {
	// own is the batch's word, unless lanes replace it.
	own word
	// beyond is the fleet's level, less what the caller's word was given.
	beyond atomic.Int64
}

// batch is a few tokens taken out of an entry, which calls spend without a lock
// or a clock. They stay inside the share's cap, and are taken back whenever the
// entry is refreshed, which is at least once an interval.
type batch struct {
	// lanes replace the entry's own word once several cores spend at the same time.
	lanes      atomic.Pointer[[]lane]
	collisions atomic.Int32
	refusal    batchRefusal
	// permits is the word of a concurrency limit.
	permits word

	// Guarded by the entry's lock.
	from        source
	issued      int64
	issuedAt    time.Duration
	idlePermits int64 // those that the word began with
}

type lane struct {
	word word
	_    [56]byte // the rest of a cache line
}

// batch returns the entry's batch, or nil. It needs no lock, and may be called on nil.
func (e *entry) batch() *batch {
	if e != nil {
		if p := e.parts.Load(); p != nil {
			return p.batch.Load()
		}
	}
	return nil
}

func (e *entry) needBatch() *batch {
	b := e.batch()
	if b == nil {
		b = &batch{}
		e.needParts().batch.Store(b)
	}
	return b
}

// issueBatch follows a local admission, and sets tokens out if the key is busy.
func (e *entry) issueBatch(now time.Duration, cost int64, from source) {
	if e.paused(now) > 0 {
		return
	}
	if e.lendsPermits() && from == fromShare {
		e.issuePermits()
		return
	}
	size := e.batchSize(now, from)
	if cost == 0 || size < 2*cost || cost > maxInWord/2 {
		return
	}
	b := e.needBatch()
	lanes := b.chooseLanes(size / cost)
	words := int64(max(len(lanes), 1))
	each := min(size/words, batchCalls*cost*words, maxInWord)
	b.issued, b.issuedAt, b.from = each*words, now, from
	e.front.beyond.Store(max(e.view.Level-each, 0))
	if from == fromShare {
		e.holding().book.Pin(b.issued)
	} else {
		e.view.Level -= b.issued
	}
	if lanes == nil {
		e.front.own.fill(each, each)
	} else {
		e.front.own.Store(lanesMark)
	}
	for i := range lanes {
		lanes[i].word.fill(each, each)
	}
	e.enlist(active)
}

// batchSize returns the most that a batch may take from a source. Only buckets have
// batches, since the other kinds must know exactly when each token went.
func (e *entry) batchSize(now time.Duration, from source) int64 {
	burst, server := e.limit().Burst, e.server()
	var size int64
	switch {
	case !e.refillsSteadily():
	case from == fromShare && server.Leased(now+2*server.Interval()):
		h := e.holding()
		soonSpent := max(tokens.Accrued(h.toldDemand, batchSpan), burst/trivialDivisor)
		size = min(h.book.Reserve()/2, soonSpent)
	case from == fromView && e.repeats.count(now):
		size = e.view.Level / 2
	}
	return min(size, burst/burstDivisor)
}

// chooseLanes returns the lanes for a batch that holds some calls, or nil.
func (b *batch) chooseLanes(calls int64) []lane {
	lanes := b.lanes.Load()
	if lanes == nil && calls >= batchCalls && b.collisions.Load() >= collisionsForLanes {
		// With several lanes for each core, two callers seldom get the same one.
		const perCore = 8
		cores := 1 << bits.Len(uint(runtime.GOMAXPROCS(0)-1))
		lanes = new(make([]lane, min(perCore*cores, maxLanes)))
		b.lanes.Store(lanes)
	}
	if lanes == nil {
		return nil
	}
	if calls < 2*int64(len(*lanes)) {
		b.lanes.Store(nil)
		return nil
	}
	return *lanes
}

// settleBatch counts what was decided without the lock, and takes back the rest.
func (e *entry) settleBatch(now time.Duration, b *batch) {
	e.settleRefusals(now, &b.refusal)
	if b.issued == 0 {
		return
	}
	if e.lendsPermits() {
		e.settlePermits(now, b)
		return
	}
	calls, left := e.collectBatch(b)
	issued := b.issued
	b.issued = 0
	if b.from == fromShare {
		now = max(now, e.host().now())
		e.holding().advance(now)
		e.holding().book.Unpin(issued, left)
	} else {
		e.view.Level += issued
	}
	if calls == 0 {
		return
	}
	spent := issued - left
	b.collisions.Store(b.collisions.Load() / 2)
	e.table().counts.admitted.Add(calls)
	e.needParts().meter.count(now, calls, spent)
	e.flags |= called
	if b.from == fromShare {
		e.addSpent(now, charge{now, spent, protocol.FromShare})
	} else {
		e.addOverdraft(now, spent, now)
	}
}

func (e *entry) collectBatch(b *batch) (calls, left int64) {
	lanes := b.lanes.Load()
	if lanes == nil {
		return e.front.own.collect()
	}
	for i := range *lanes {
		laneCalls, laneLeft := (*lanes)[i].word.collect()
		calls += laneCalls
		left += laneLeft
	}
	return calls, left
}

// repeats notices calls in quick succession.
type repeats struct{ calls, stretch uint8 }

// count counts a call, and reports whether there have been several in this stretch of time.
func (r *repeats) count(now time.Duration) bool {
	const stretchBits = 24 // about 17 ms
	if stretch := uint8(now >> stretchBits); stretch != r.stretch {
		*r = repeats{stretch: stretch}
	}
	r.calls = min(r.calls+1, busyCalls)
	return r.calls == busyCalls
}
