package wire

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ration-limiter/ration/internal/protocol"
)

const (
	// rulesChunk is small because gRPC copies it for each of thousands of streams.
	rulesChunk = 32 << 10
	// maxNameBytes is where an agent's name is cut.
	maxNameBytes = 256
)

// Greeting is the first message of a stream.
type Greeting struct {
	protocol.Hello
	// RulesDigest is that of the rules that the agent has.
	RulesDigest uint64
	// Failed is the address of a leader that has just failed the agent.
	Failed string
}

// Server is a leader's or daemon's end of a stream. One goroutine may send
// while another receives.
type Server struct{ stream messageStream }

// Accept wraps a stream of the Connect method.
func Accept(stream grpc.ServerStream) Server { return Server{stream} }

// Greeting receives the first message.
func (s Server) Greeting() (greeting Greeting, err error) {
	data, err := s.expect(helloField, "a hello")
	if err != nil {
		return greeting, err
	}
	var d decoder
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			greeting.ID = protocol.AgentID(c.uint)
		case 2:
			greeting.Name = shortText(c.bytes)
		case 3:
			greeting.RulesDigest = c.uint
		case 4:
			greeting.Failed = shortText(c.bytes)
		}
	}
	return greeting, d.err
}

func shortText(text []byte) string {
	return strings.ToValidUTF8(string(text[:min(len(text), maxNameBytes)]), "?")
}

var reports = sync.Pool{New: func() any { return new(protocol.Report) }}

// Recv waits for a report and passes it to handle, which may keep its strings
// and its asks' parts, but nothing else.
func (s Server) Recv(handle func(*protocol.Report) error) error {
	data, err := s.expect(reportField, "a report")
	if err != nil {
		return err
	}
	report := reports.Get().(*protocol.Report)
	defer reports.Put(report)
	*report = protocol.Report{Records: report.Records[:0], Usages: report.Usages[:0], Asks: report.Asks[:0], Cancels: report.Cancels[:0]}
	if err := DecodeReport(data, report); err != nil {
		return err
	}
	return handle(report)
}

// DecodeReport reads an encoded Report into an empty one.
func DecodeReport(data []byte, report *protocol.Report) error {
	var d decoder
	d.report(data, report)
	return d.err
}

func (s Server) expect(field protowire.Number, name string) ([]byte, error) {
	message, err := receive(s.stream)
	if err == nil && message.field != field {
		err = fmt.Errorf("%w: expected %s", ErrMalformed, name)
	}
	return message.bytes, err
}

// Send sends an update without its Rules, for which SendRules must go first.
func (s Server) Send(update *protocol.Update) error {
	f := newFrame()
	f.update(updateField, update)
	return f.send(s.stream)
}

// SendRules sends a marshalled ruleset.Delta, which the next update brings into force.
func (s Server) SendRules(delta []byte) error {
	for chunk := range slices.Chunk(delta, rulesChunk) {
		f := newFrame()
		f.bytes = protowire.AppendBytes(protowire.AppendTag(f.bytes, rulesField, protowire.BytesType), chunk)
		if err := f.send(s.stream); err != nil {
			return err
		}
	}
	return nil
}

// SendWaiting says that this replica is alive and waits for a leader.
func (s Server) SendWaiting() error { return newFrame().send(s.stream) }

// SendRedirect names the leader. The stream should then end.
func (s Server) SendRedirect(address string) error {
	f := newFrame()
	f.string(redirectField, address)
	return f.send(s.stream)
}

// SendReplicas lists the replicas' addresses, the leader's first.
func (s Server) SendReplicas(addresses []string) error {
	f := newFrame()
	start := f.begin(replicasField)
	for _, address := range addresses {
		f.string(1, address)
	}
	f.end(start)
	return f.send(s.stream)
}
