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
	events schedule.Heap[func()]
	rand   *rand.Rand
	start  time.Time // the wall clock at time zero

	roundTrip time.Duration
	// drift is the most by which a clock runs fast or slow.
	drift float64

	rules   *rules.Set
	etcd    etcd
	leaders []*leader // the newest is last
	lastID  uint64
	// messages counts those between hosts and leaders.
	messages int64
}

func newWorld(seed uint64, set *rules.Set) *world {
	return &world{
		rand: rand.New(rand.NewPCG(seed, 0)), rules: set, roundTrip: DefaultRoundTrip,
		start: time.Date(2030, time.March, 5, 10, 0, 0, 0, time.UTC),
	}
}

func (w *world) after(delay time.Duration, event func()) { w.events.Push(w.now+max(delay, 0), event) }

// run lets time pass.
func (w *world) run(span time.Duration) {
	end := w.now + span
	for w.events.Next() <= end {
		var event func()
		w.now, event = w.events.Pop()
		event()
	}
	w.now = end
}

// between returns a random duration.
func (w *world) between(least, most time.Duration) time.Duration {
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
	return process{world: w, offset: w.between(time.Second, time.Hour), speed: 1 + w.drift*(2*w.rand.Float64()-1)}
}

func (p *process) clock() time.Duration {
	return p.offset + time.Duration(float64(p.world.now)*p.speed)
}

// when returns the true time at which the process's clock reads local.
func (p *process) when(local time.Duration) time.Duration {
	return time.Duration(float64(min(local, 1<<60)-p.offset)/p.speed) + 2
}

func (p *process) running() bool { return !p.dead && p.world.now >= p.frozenUntil }

// do runs an event in the process now, or when it thaws.
func (p *process) do(event func()) {
	switch {
	case p.dead:
	case !p.running():
		// After a thaw, anything may run first.
		p.world.after(p.frozenUntil-p.world.now+p.world.between(0, 50*time.Microsecond), func() { p.do(event) })
	default:
		event()
		p.settle()
	}
}

func (p *process) after(delay time.Duration, event func()) {
	p.world.after(delay, func() { p.do(event) })
}

// timer calls ring when a core's due time comes.
type timer struct {
	armed time.Duration
	set   bool
}

func (t *timer) arm(p *process, due time.Duration, ring func()) {
	at := max(p.when(due), p.world.now)
	if t.set && t.armed <= at || at > p.world.now+24*time.Hour {
		return
	}
	t.armed, t.set = at, true
	p.after(at-p.world.now, func() {
		if t.set && t.armed == at {
			t.set = false
			ring()
		}
	})
}
