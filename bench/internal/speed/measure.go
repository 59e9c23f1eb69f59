package speed

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/bench/internal/rig"
)

// sample is the outcome of one turn. Times are in nanoseconds.
type sample struct {
	// time is the wall time per call, over all callers.
	time        float64
	median, p99 float64
	// callerCPU and serverCPU are per call, background work included.
	callerCPU, serverCPU float64
	// cpu is their sum, which has a median of its own.
	cpu         float64
	allocations float64
	// admitted, asked and outage are parts of the calls.
	admitted, asked, outage float64
}

// totals counts the calls of all turns, since a median would hide a bad one.
type totals struct {
	calls, admitted, asked, outage int64
}

// runner takes one contender through its turns.
type runner struct {
	contender
	subject
	rig  *rig.Rig
	work work
	keys []string
	// cursor outlives a turn, so that a quiet key is not met again too soon.
	cursor  atomic.Int64
	samples []sample
	totals  totals
	// heapPerKey is measured only where many keys are kept in memory.
	heapPerKey float64
}

// tape is what one caller saw.
type tape struct {
	calls, admitted int
	busy            time.Duration
	latencies       []time.Duration
}

func (r *runner) next(n int) []string {
	at := int(r.cursor.Add(int64(n))-int64(n)) % (len(r.keys) - len(r.keys)%n)
	return r.keys[at : at+n]
}

func (r *runner) call(ctx context.Context, until time.Time, out *tape) error {
	t := tape{latencies: out.latencies} // A copy shares no cache line with another caller's.
	defer func() { *out = t }()
	size := r.work.stride()
	for began := time.Now(); began.Before(until) && ctx.Err() == nil; began = time.Now() {
		keys := r.next(size)
		admitted, err := r.decide(keys[:1])
		t.latencies = append(t.latencies, time.Since(began))
		if err != nil {
			return err
		}
		more, err := r.decide(keys[1:])
		if err != nil {
			return err
		}
		t.calls, t.admitted = t.calls+size, t.admitted+admitted+more
		if r.work.pace > 0 {
			t.busy += time.Since(began)
			time.Sleep(time.Until(began.Add(r.work.pace)))
		}
	}
	return nil
}

// load runs some callers for d, and joins their tapes. Its busy time is the wall's, unless the work is paced.
func (r *runner) load(ctx context.Context, callers int, d time.Duration) (all tape, err error) {
	tapes := make([]tape, callers)
	var group errgroup.Group
	began := time.Now()
	for i := range tapes {
		group.Go(func() error { return r.call(ctx, began.Add(d), &tapes[i]) })
	}
	err = group.Wait()
	if r.work.pace == 0 {
		all.busy = time.Since(began)
	}
	for _, t := range tapes {
		all.calls, all.admitted, all.busy = all.calls+t.calls, all.admitted+t.admitted, all.busy+t.busy
		all.latencies = append(all.latencies, t.latencies...)
	}
	if err == nil {
		err = ctx.Err()
	}
	return all, err
}

// counters is a reading of everything that a turn adds to.
type counters struct {
	caller, servers time.Duration
	allocations     uint64
	asked, outage   int64
}

func (r *runner) read() counters {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	c := counters{caller: rig.Self().CPU(), servers: r.rig.CPU(), allocations: memory.Mallocs}
	if r.tally != nil {
		c.asked, c.outage = r.tally()
	}
	return c
}

// turn warms up, measures for d, and leaves the machine quiet for the next contender.
func (r *runner) turn(ctx context.Context, d time.Duration) error {
	if err := r.warm(ctx); err != nil {
		return err
	}
	before := r.read()
	t, err := r.load(ctx, r.work.callers, d)
	if err != nil {
		return err
	}
	if err := r.drain(ctx); err != nil {
		return err
	}
	after := r.read()
	r.totals.calls += int64(t.calls)
	r.totals.admitted += int64(t.admitted)
	r.totals.asked += after.asked - before.asked
	r.totals.outage += after.outage - before.outage
	slices.Sort(t.latencies)
	calls := float64(t.calls)
	r.samples = append(r.samples, sample{
		time:   float64(t.busy) / calls,
		median: float64(t.latencies[len(t.latencies)/2]), p99: float64(t.latencies[len(t.latencies)*99/100]),
		callerCPU: float64(after.caller-before.caller) / calls, serverCPU: float64(after.servers-before.servers) / calls,
		cpu:         float64(after.caller+after.servers-before.caller-before.servers) / calls,
		allocations: float64(after.allocations-before.allocations) / calls,
		admitted:    float64(t.admitted) / calls,
		asked:       float64(after.asked-before.asked) / calls, outage: float64(after.outage-before.outage) / calls,
	})
	return r.settle(ctx)
}

// drain waits for the work that everyday calls leave for later. Their turns run
// from one drain to the next, so the CPU counted is that of their own calls.
func (r *runner) drain(ctx context.Context) error {
	if !r.work.everyday || r.role != ration {
		return nil
	}
	if err := rig.Sleep(ctx, checkpointWait); err != nil {
		return err
	}
	return r.settle(ctx)
}

// warm runs the load until its busy keys are decided locally. That takes a crowd
// at first: one caller that waits for each ask meets each of many keys too
// seldom to make it busy.
func (r *runner) warm(ctx context.Context) error {
	if r.work.everyday {
		// It was warmed once, and more calls now would leave work for the turn.
		return nil
	}
	callers := r.work.callers
	for range settlePatience / warmUp {
		before := r.read()
		t, err := r.load(ctx, callers, warmUp)
		local := float64(r.read().asked-before.asked) <= tolerance/10*float64(t.calls)
		switch {
		case err != nil, r.work.quiet, local && callers == r.work.callers:
			return err
		case local, r.work.pace > 0:
			callers = r.work.callers
		default:
			callers = warmCrowd
		}
	}
	return nil
}

const (
	warmCrowd = 100
	warmUp    = 200 * time.Millisecond
	// everydayWarmUp gives the agents time to get allowances.
	everydayWarmUp = 4 * time.Second
	// checkpointWait covers the last calls' report and the checkpoint after it.
	checkpointWait = 1100 * time.Millisecond
	// Work that a turn leaves behind is over when less than a fifth of a core is used.
	settleStep, settledCPU = 25 * time.Millisecond, 5 * time.Millisecond
	settlePatience         = 5 * time.Second
)

func (r *runner) settle(ctx context.Context) error {
	used := func() time.Duration { return rig.Self().CPU() + r.rig.CPU() }
	for range settlePatience / settleStep {
		before := used()
		if err := rig.Sleep(ctx, settleStep); err != nil || used()-before < settledCPU {
			return err
		}
	}
	return nil
}

// fill calls once for each key, and weighs what the contender then keeps. As in
// a server, each key is a fresh string, so keeping it counts too.
func (r *runner) fill(ctx context.Context) error {
	before := liveHeap()
	for _, key := range r.keys {
		if _, err := r.decide([]string{strings.Clone(key)}); err != nil {
			return err
		}
	}
	err := r.settle(ctx)
	r.heapPerKey = float64(liveHeap()-before) / float64(r.work.keys)
	return err
}

func liveHeap() int64 {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int64(memory.HeapAlloc)
}

func (r *runner) median(of func(sample) float64) float64 {
	values := make([]float64, len(r.samples))
	for i, s := range r.samples {
		values[i] = of(s)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func (r *runner) result() result {
	return result{
		contender: r.contender, heapPerKey: r.heapPerKey, resident: r.rig.Resident(), tallied: r.tally != nil, totals: r.totals,
		sample: sample{
			time:        r.median(func(s sample) float64 { return s.time }),
			median:      r.median(func(s sample) float64 { return s.median }),
			p99:         r.median(func(s sample) float64 { return s.p99 }),
			callerCPU:   r.median(func(s sample) float64 { return s.callerCPU }),
			serverCPU:   r.median(func(s sample) float64 { return s.serverCPU }),
			cpu:         r.median(func(s sample) float64 { return s.cpu }),
			allocations: r.median(func(s sample) float64 { return s.allocations }),
			admitted:    r.median(func(s sample) float64 { return s.admitted }),
			asked:       r.median(func(s sample) float64 { return s.asked }),
			outage:      r.median(func(s sample) float64 { return s.outage }),
		},
	}
}

// result is a contender's medians over its turns.
type result struct {
	contender
	sample
	totals     totals
	heapPerKey float64
	// resident is the memory of its servers.
	resident int64
	tallied  bool
}

// tolerance is the part of the calls that may differ from what a row says they are.
const tolerance = 0.01

// verify says how the calls differed from the work that the row describes.
func (r result) verify(w work) error {
	switch {
	case r.role == floor:
		return nil
	case w.refused && r.admitted > tolerance, !w.refused && r.admitted < 1-tolerance:
		return fmt.Errorf("%s admitted %.2f%% of the calls", r.name, 100*r.admitted)
	case r.outage > tolerance:
		return fmt.Errorf("%s decided %.2f%% of the calls by its outage policy", r.name, 100*r.outage)
	case r.tallied && w.quiet && r.asked < 1-tolerance:
		return fmt.Errorf("%s asked for only %.2f%% of the calls", r.name, 100*r.asked)
	case w.inMemory && r.asked > tolerance:
		return fmt.Errorf("%s asked for %.2f%% of the calls", r.name, 100*r.asked)
	}
	return nil
}
