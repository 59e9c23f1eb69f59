package sim

import (
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
)

// server is the part of a leader or a daemon that takes streams.
type server struct {
	*process
	core   session.Server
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
	link    *session.Link
	up      pipe[upward]
	down    pipe[downward]
	ended   bool // at the server
	heard   bool // by the agent
	counted bool
}

// upward is what reaches a server: a stream's beginning, its end, or a report.
type upward struct {
	begins, ends bool
	report       protocol.Report
}

// downward is what reaches an agent: a stream's end, or an update.
type downward struct {
	ends   bool
	update protocol.Update
}

// observer is told of each message as it arrives, and when a leader has handled an event.
type observer interface {
	upward(*stream, *upward)
	downward(*stream, *downward)
	handled(*leader)
}

func newStream(a *agent, v *server) *stream {
	s := &stream{agent: a, server: v, counted: a.daemon == nil}
	s.up.open(v.process, &a.path.up, s.reachServer)
	s.down.open(&a.process, &a.path.down, s.reachAgent)
	return s
}

func (s *stream) toServer(message upward) *upward {
	return s.up.send(s.agent.path.delay(s.agent.world), message)
}

func (s *stream) toAgent(message downward) {
	s.down.send(s.agent.path.delay(s.agent.world), message)
}

func (s *stream) reachServer(message *upward) {
	// A server may well take a hello whose connection has broken meanwhile.
	if s.ended && !message.begins {
		return
	}
	if o := s.agent.world.observer; o != nil {
		o.upward(s, message)
	}
	switch {
	case message.begins:
		s.server.accept(s)
	case message.ends:
		s.end()
	default:
		s.server.receive(s, &message.report)
	}
}

func (s *stream) reachAgent(message *downward) {
	a := s.agent
	if a.stream != s {
		return
	}
	if o := a.world.observer; o != nil {
		o.downward(s, message)
	}
	if message.ends {
		a.disconnect()
	} else {
		a.apply(&message.update)
	}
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
	if err != nil {
		s.end()
		return
	}
	s.link = link
	v.streams = append(v.streams, s)
}

func (v *server) receive(s *stream, report *protocol.Report) {
	if !v.serving() || v.core.Report(v.clock(), s.link, report) != nil {
		s.end()
	} else if v.onReport != nil {
		v.onReport(s.agent, report)
	}
}

// flush sends what the links have collected.
func (v *server) flush() {
	for _, s := range v.ready {
		if s.link.Err() != nil || !v.serving() {
			s.end()
		}
		for !s.ended {
			update, ok := s.link.Drain(v.clock())
			if !ok {
				break
			}
			s.count()
			s.toAgent(downward{update: update})
		}
	}
	v.ready = v.ready[:0]
}

// end closes a stream at the server. The agent finds out after what was sent.
func (s *stream) end() {
	if s.ended {
		return
	}
	s.ended = true
	if s.link != nil {
		s.link.Close()
	}
	s.toAgent(downward{ends: true})
}

func (v *server) endAll() {
	for _, s := range v.streams {
		s.end()
	}
	v.streams = nil
}
