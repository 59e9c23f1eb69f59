package sim

import "time"

// pipe is one direction of a stream. It keeps its messages by value and reuses
// their room, since making garbage of them was a third of a trial's work.
type pipe[M any] struct {
	to   *process
	lane *lane
	// queue[next:] is on the way, and the last of it comes at arrival.
	queue   []M
	next    int
	arrival time.Duration
	arrive  func()
}

// open says who gets the messages. receive must not keep the pointer.
func (p *pipe[M]) open(to *process, lane *lane, receive func(*M)) {
	p.to, p.lane = to, lane
	p.arrive = func() {
		if lane.held {
			lane.parked = append(lane.parked, event{to, p.arrive})
			return
		}
		receive(&p.queue[p.next])
		p.next++
		if p.next > len(p.queue)/2 {
			p.queue = p.queue[:copy(p.queue, p.queue[p.next:])]
			p.next = 0
		}
	}
}

// send delivers a message after a delay and any partition, and never before an
// earlier one. It returns the message, which stays in place until the next event.
func (p *pipe[M]) send(delay time.Duration, message M) *M {
	now := p.to.world.now
	p.arrival = max(p.arrival, max(now, p.lane.blockedUntil)+delay)
	p.queue = append(p.queue, message)
	p.to.after(p.arrival-now, p.arrive)
	return &p.queue[len(p.queue)-1]
}

// lane is one direction of a path.
type lane struct {
	blockedUntil time.Duration
	// held parks messages as they arrive, for as long as a scenario likes.
	held   bool
	parked []event
}

// path is the network between an agent and its servers.
type path struct {
	roundTrip time.Duration
	up, down  lane
	// Until slowUntil, each message takes up to slowBy longer.
	slowUntil, slowBy time.Duration
}

func (p *path) delay(w *world) time.Duration {
	delay := w.between(p.roundTrip*4/10, p.roundTrip*6/10)
	if w.now < p.slowUntil {
		delay += w.between(0, p.slowBy)
	}
	return delay
}
