package wire

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ration-limiter/ration/internal/protocol"
)

// The fields of ServerMessage.
const (
	updateField   = 1
	rulesField    = 2
	redirectField = 3
	replicasField = 4
	versionField  = 5
)

// maxReplicas is the most addresses that an agent learns.
const maxReplicas = 16

// The kinds of ServerMessage, as they are sent.
type (
	outgoingUpdate   protocol.Update
	outgoingRules    []byte
	outgoingRedirect string
	outgoingReplicas []string
	outgoingVersion  uint64
	outgoingWaiting  struct{}
)

func (m *outgoingUpdate) encode(e *encoder)  { e.update(updateField, (*protocol.Update)(m)) }
func (m outgoingRedirect) encode(e *encoder) { e.string(redirectField, string(m)) }
func (m outgoingVersion) encode(e *encoder)  { e.uint(versionField, uint64(m)) }
func (outgoingWaiting) encode(*encoder)      {}

func (m outgoingRules) encode(e *encoder) {
	e.bytes = protowire.AppendTag(e.bytes, rulesField, protowire.BytesType)
	e.bytes = protowire.AppendBytes(e.bytes, m)
}

func (m outgoingReplicas) encode(e *encoder) {
	start := e.begin(replicasField)
	for _, address := range m {
		e.string(1, address)
	}
	e.end(start)
}

// incomingVersion reads a server's first message, and nothing of it but the
// version, since the rest may mean something else in another.
type incomingVersion uint64

func (m *incomingVersion) decode(data []byte) {
	var d decoder
	*m = unstatedVersion
	c := cursor{rest: data}
	if d.next(&c) && c.field == versionField {
		*m = incomingVersion(c.uint)
	}
}

// serverMessage is any later message. One value receives a whole stream, so
// that each update uses the room of the last.
type serverMessage struct {
	// field says which of the rest is new. It is zero for a sign of life.
	field    protowire.Number
	update   protocol.Update
	rules    []byte
	redirect string
	replicas []string
	err      error

	// states backs the states of the update's answers.
	states []protocol.State
}

func (m *serverMessage) decode(data []byte) {
	d := decoder{states: m.states[:0]}
	c := cursor{rest: data}
	d.next(&c)
	m.field, m.rules = c.field, nil
	switch c.field {
	case updateField:
		m.update = protocol.Update{
			Notices: m.update.Notices[:0], Answers: m.update.Answers[:0], Grants: m.update.Grants[:0], Levels: m.update.Levels[:0],
		}
		d.update(c.bytes, &m.update)
	case rulesField:
		m.rules = slices.Clone(c.bytes)
	case redirectField:
		m.redirect = string(c.bytes)
	case replicasField:
		m.replicas = d.replicas(c.bytes)
	}
	m.states, m.err = d.states, d.err
}

func (d *decoder) replicas(data []byte) (addresses []string) {
	c := cursor{rest: data}
	for d.next(&c) && len(addresses) < maxReplicas {
		addresses = append(addresses, string(c.bytes))
	}
	return addresses
}
