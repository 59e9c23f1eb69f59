package sim

import (
	"time"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
)

// server is the part of a leader or a daemon that takes streams.
type server struct {
	*process
	core   ledger.Server
	daemon *agent // nil for a leader
	// serving reports whether it may act right now.
	serving func() bool
	// onReport, if set, sees each report that was accepted.
	onReport func(*agent, *protocol.Report)
	streams  []*stream
	ready    []*stream
}

// stream is a connection: ordered and reliable until it breaks, as TCP is.
type stream struct {
	agent   *agent
	server  *server
	link    *ledger.Link
	up      pipe
	down    pipe
	ended   bool // at the server
	heard   bool // by the agent
	counted bool
}

// pipe is one direction of a stream.
type pipe struct {
	queue   []func()
	arrival time.Duration
}

// carry delivers a message to a process after the network's delay, which
// includes waiting out a partition, and never before an earlier one.
func (p *pipe) carry(to *process, delay time.Duration, deliver func()) {
	w := to.world
	p.queue, p.arrival = append(p.queue, deliver), max(p.arrival, w.now+delay)
	to.after(p.arrival-w.now, func() {
		next := p.queue[0]
		p.queue = p.queue[1:]
		next()
	})
}

// path is the network between an agent and its servers.
type path struct {
	roundTrip time.Duration
	// Until these times, messages are held up in one direction, or slow in both.
	upBlocked, downBlocked, slowUntil time.Duration
	slowBy                            time.Duration
}

func (p *path) delay(w *world, blockedUntil time.Duration) time.Duration {
	delay := w.between(p.roundTrip*4/10, p.roundTrip*6/10) + max(blockedUntil-w.now, 0)
	if w.now < p.slowUntil {
		delay += w.between(0, p.slowBy)
	}
	return delay
}

func (s *stream) toServer(deliver func()) {
	path := &s.agent.path
	s.up.carry(s.server.process, path.delay(s.agent.world, path.upBlocked), deliver)
}

func (s *stream) toAgent(deliver func()) {
	path := &s.agent.path
	s.down.carry(&s.agent.process, path.delay(s.agent.world, path.downBlocked), func() {
		if s.agent.stream == s {
			deliver()
		}
	})
}

func (s *stream) count() {
	if s.counted {
		s.agent.world.messages++
	}
}

func (v *server) accept(s *stream) {
	if !v.serving() {
		s.end()
		return
	}
	link, err := v.core.Join(v.clock(), protocol.Hello{ID: s.agent.id}, func() { v.ready = append(v.ready, s) })
	if s.link = link; err != nil {
		s.end()
		return
	}
	v.streams = append(v.streams, s)
}

func (v *server) receive(s *stream, report protocol.Report) {
	if s.ended || s.link == nil {
		return
	}
	if !v.serving() || v.core.Report(v.clock(), s.link, &report) != nil {
		s.end()
	} else if v.onReport != nil {
		v.onReport(s.agent, &report)
	}
}

// flush sends what the links have collected.
func (v *server) flush() {
	for len(v.ready) > 0 {
		s := v.ready[0]
		v.ready = v.ready[1:]
		if s.link.Err() != nil || !v.serving() {
			s.end()
		}
		for !s.ended {
			update, ok := s.link.Drain(v.clock())
			if !ok {
				break
			}
			s.count()
			s.toAgent(func() { s.agent.apply(&update) })
		}
	}
}

// end closes a stream at the server. The agent finds out after what was sent.
func (s *stream) end() {
	if s.ended {
		return
	}
	if s.ended = true; s.link != nil {
		s.link.Close()
	}
	s.toAgent(s.agent.disconnect)
}

func (v *server) endAll() {
	for _, s := range v.streams {
		s.end()
	}
	v.streams = nil
}
