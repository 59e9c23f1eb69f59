package wire

import (
	"sync"

	"google.golang.org/protobuf/types/known/emptypb"
)

// Window is the flow-control window of both ends. A fixed one spares the ping
// with which gRPC would otherwise measure the link after each message.
const Window = 256 << 10

// The fields of AgentMessage and of ServerMessage.
const (
	helloField  = 1
	reportField = 2

	updateField   = 1
	rulesField    = 2
	redirectField = 3
	replicasField = 4
)

// messageStream is what gRPC's client and server streams have in common.
type messageStream interface {
	SendMsg(message any) error
	RecvMsg(message any) error
}

// frame passes encoded bytes through gRPC's ordinary codec, as the unknown
// fields of an empty message. Frames are pooled, since thousands of streams
// are idle at any time.
type frame struct {
	encoder
	carrier emptypb.Empty
}

var frames = sync.Pool{New: func() any { return new(frame) }}

func newFrame() *frame {
	f := frames.Get().(*frame)
	f.bytes = f.bytes[:0]
	return f
}

// send gives the frame up. gRPC has copied it by the time SendMsg returns.
func (f *frame) send(stream messageStream) error {
	defer frames.Put(f)
	f.carrier.ProtoReflect().SetUnknown(f.bytes)
	return stream.SendMsg(&f.carrier)
}

// receive returns the one field of the next message; its number is 0 if there is none.
func receive(stream messageStream) (cursor, error) {
	var carrier emptypb.Empty
	if err := stream.RecvMsg(&carrier); err != nil {
		return cursor{}, err
	}
	var d decoder
	c := cursor{rest: carrier.ProtoReflect().GetUnknown()}
	d.next(&c)
	return c, d.err
}
