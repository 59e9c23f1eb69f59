// Package sim runs the production ledger and agent cores on a virtual clock.
// One seed decides every arrival, delay and fault, so any run can be repeated.
// Only the network, etcd and the election are models.
package sim

import (
	"math/rand/v2"
	"time"

	"github.com/ration-limiter/ration/internal/base/schedule"
	"github.com/ration-limiter/ration/rules"
)

// DefaultRoundTrip is that of hosts in one data centre.
const DefaultRoundTrip = 500 * time.Microsecond

// world is the whole fleet.
type world struct {
	now    time.Duration
	events schedule.Heap[event]
	rand   *rand.Rand
	start  time.Time // the wall clock at time zero

	roundTrip time.Duration
	// drift is the most by which a clock runs fast or slow.
	drift float64
	// wallError is how far the leaders' wall clocks are ahead.
	wallError time.Duration
	// fixed makes every random delay its mean.
	fixed bool
	// observer, if set, is told of every message.
	observer observer
	// audited has the leaders audited, and broken is the first fault found.
	audited bool
	broken  error

	rules   *rules.Set
	etcd    etcd
	leaders []*leader // the newest is last
	lastID  uint64
	// messages counts those between hosts and leaders.
	messages int64
}

// event is something to run in a process, or outside all of them.
type event struct {
	in  *process
	run func()
}

func newWorld(seed uint64, set *rules.Set) *world {
	return &world{
		rand: rand.New(rand.NewPCG(seed, 0)), rules: set, roundTrip: DefaultRoundTrip,
		start: time.Date(2030, time.March, 5, 10, 0, 0, 0, time.UTC),
	}
}

func (w *world) schedule(delay time.Duration, e event) { w.events.Push(w.now+max(delay, 0), e) }

func (w *world) after(delay time.Duration, run func()) { w.schedule(delay, event{run: run}) }

// run lets time pass.
func (w *world) run(span time.Duration) {
	end := w.now + span
	for w.events.Next() <= end {
		w.step()
	}
	w.now = end
}

// step runs the next event.
func (w *world) step() {
	var e event
	w.now, e = w.events.Pop()
	if e.in == nil {
		e.run()
	} else {
		e.in.do(e.run)
	}
}

// between returns a random duration.
func (w *world) between(least, most time.Duration) time.Duration {
	if w.fixed {
		return (least + most) / 2
	}
	return least + time.Duration(w.rand.Int64N(int64(most-least)+1))
}

// process is something with a clock of its own, which can freeze or die.
type process struct {
	world       *world
	offset      time.Duration
	speed       float64
	frozenUntil time.Duration
	dead        bool
	// settle runs after each of the process's events, to send what it left.
	settle func()
}

func (w *world) newProcess() process {
	// Even with fixed delays, clocks that agree would hide a time that is read on the wrong one.
	offset := time.Second + time.Duration(w.rand.Int64N(int64(time.Hour-time.Second)+1))
	if w.fixed {
		offset = offset.Truncate(time.Second)
	}
	return process{world: w, offset: offset, speed: 1 + w.drift*(2*w.rand.Float64()-1)}
}

func (p *process) clock() time.Duration { return p.clockAt(p.world.now) }

// clockAt returns what the process's clock reads at a true time.
func (p *process) clockAt(at time.Duration) time.Duration {
	return p.offset + time.Duration(float64(at)*p.speed)
}

// when returns the true time at which the process's clock reads local.
func (p *process) when(local time.Duration) time.Duration {
	return time.Duration(float64(min(local, 1<<60)-p.offset)/p.speed) + 2
}

func (p *process) running() bool { return !p.dead && p.world.now >= p.frozenUntil }

// do runs an event in the process now, or when it thaws.
func (p *process) do(run func()) {
	switch {
	case p.dead:
	case !p.running():
		// After a thaw, anything may run first.
		p.after(p.frozenUntil-p.world.now+p.world.between(0, 50*time.Microsecond), run)
	default:
		run()
		p.settle()
	}
}

func (p *process) after(delay time.Duration, run func()) { p.world.schedule(delay, event{p, run}) }

// timer calls ring when a core's due time comes.
type timer struct {
	ring  func()
	armed time.Duration
	set   bool
}

func (t *timer) arm(p *process, due time.Duration) {
	at := max(p.when(due), p.world.now)
	if t.set && t.armed <= at || at > p.world.now+24*time.Hour {
		return
	}
	t.armed, t.set = at, true
	p.after(at-p.world.now, func() {
		if t.set && t.armed == at {
			t.set = false
			t.ring()
		}
	})
}
