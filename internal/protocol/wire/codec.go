package wire

import (
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// Window is the flow-control window of both ends. A fixed one spares the ping
// with which gRPC would otherwise measure the link after each message.
const Window = 256 << 10

// ServerCodec is the option that a gRPC server needs in order to serve agents.
// The server's other services are coded as they would be without it.
func ServerCodec() grpc.ServerOption { return grpc.ForceServerCodecV2(newCodec()) }

// messageStream is what gRPC's client and server streams have in common.
type messageStream interface {
	SendMsg(message any) error
	RecvMsg(message any) error
}

// outgoing is a message that this package encodes.
type outgoing interface{ encode(*encoder) }

// incoming is a message that this package decodes. It must not keep data. It
// keeps its own error, because gRPC would end the stream with the code Internal,
// as if the receiver were at fault.
type incoming interface{ decode(data []byte) }

// codec codes this package's messages, and leaves all others to gRPC's protobuf
// codec, whose name it shares. It is given to one stream or server at a time,
// and never registered, so it does not touch the program's other uses of gRPC.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(grpcproto.Name)} }

// encoders are pooled, since thousands of streams are idle at any time.
var encoders = sync.Pool{New: func() any { return new(encoder) }}

// Marshal implements encoding.CodecV2.
func (c codec) Marshal(value any) (mem.BufferSlice, error) {
	message, ours := value.(outgoing)
	if !ours {
		return c.CodecV2.Marshal(value)
	}
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	e.bytes = e.bytes[:0]
	message.encode(e)
	return mem.BufferSlice{mem.Copy(e.bytes, mem.DefaultBufferPool())}, nil
}

// Unmarshal implements encoding.CodecV2.
func (c codec) Unmarshal(data mem.BufferSlice, value any) error {
	message, ours := value.(incoming)
	if !ours {
		return c.CodecV2.Unmarshal(data, value)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	message.decode(buffer.ReadOnlyData())
	return nil
}
