package wire

import (
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ration-limiter/ration/internal/protocol"
)

// The fields of AgentMessage.
const (
	helloField  = 1
	reportField = 2
)

// maxNameBytes is where the text of a hello is cut.
const maxNameBytes = 256

// Greeting is the first message of a stream.
type Greeting struct {
	protocol.Hello
	// RulesDigest is that of the rules that the agent has.
	RulesDigest uint64
	// Failed is the address of a leader that has just failed the agent.
	Failed  string
	Version uint64
	// Probe asks only for a confirmed leader's address. The agent does not join.
	Probe bool
}

func (g *Greeting) encode(e *encoder) {
	start := e.begin(helloField)
	e.uint(1, uint64(g.ID))
	e.string(2, g.Name)
	e.uint(3, g.RulesDigest)
	e.string(4, g.Failed)
	e.uint(5, g.Version)
	e.bool(6, g.Probe)
	e.end(start)
}

type incomingGreeting struct {
	greeting Greeting
	err      error
}

func (m *incomingGreeting) decode(data []byte) {
	var d decoder
	m.greeting.Version = unstatedVersion
	c := cursor{rest: d.expect(data, helloField, "a hello")}
	for d.next(&c) {
		switch c.field {
		case 1:
			m.greeting.ID = protocol.AgentID(c.uint)
		case 2:
			m.greeting.Name = shortText(c.bytes)
		case 3:
			m.greeting.RulesDigest = c.uint
		case 4:
			m.greeting.Failed = shortText(c.bytes)
		case 5:
			m.greeting.Version = c.uint
		case 6:
			m.greeting.Probe = c.uint != 0
		}
	}
	m.err = d.err
}

func shortText(text []byte) string {
	return strings.ToValidUTF8(string(text[:min(len(text), maxNameBytes)]), "?")
}

type outgoingReport protocol.Report

func (m *outgoingReport) encode(e *encoder) { e.report(reportField, (*protocol.Report)(m)) }

var reports = sync.Pool{New: func() any { return new(protocol.Report) }}

// incomingReport takes its report from the pool only once a message has come,
// so that an idle stream holds none.
type incomingReport struct {
	report *protocol.Report
	err    error
}

func (m *incomingReport) decode(data []byte) {
	report := reports.Get().(*protocol.Report)
	*report = protocol.Report{Records: report.Records[:0], Usages: report.Usages[:0], Asks: report.Asks[:0], Cancels: report.Cancels[:0]}
	var d decoder
	d.report(d.expect(data, reportField, "a report"), report)
	m.report, m.err = report, d.err
}

// expect returns the content of an AgentMessage, which must be the given field.
func (d *decoder) expect(data []byte, field protowire.Number, name string) []byte {
	c := cursor{rest: data}
	if !d.next(&c) || c.field != field {
		d.fail("expected " + name)
	}
	return c.bytes
}

// DecodeReport reads an encoded Report into an empty one.
func DecodeReport(data []byte, report *protocol.Report) error {
	var d decoder
	d.report(data, report)
	return d.err
}
