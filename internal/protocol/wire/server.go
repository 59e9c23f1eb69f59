package wire

import (
	"slices"

	"google.golang.org/grpc"

	"github.com/ration-limiter/ration/internal/protocol"
)

// rulesChunk is small because gRPC copies it for each of thousands of streams.
const rulesChunk = 32 << 10

// Server is a leader's or daemon's end of a stream. One goroutine may send
// while another receives.
type Server struct{ stream messageStream }

// Accept wraps a stream of the Connect method, from a server that has ServerCodec.
func Accept(stream grpc.ServerStream) Server { return Server{stream} }

// Greeting receives the first message and answers it with this end's version.
// If the agent has another, it returns the greeting along with the error.
func (s Server) Greeting() (Greeting, error) {
	var message incomingGreeting
	if err := s.stream.RecvMsg(&message); err != nil {
		return Greeting{}, err
	}
	if message.err != nil {
		return Greeting{}, message.err
	}
	if err := matchVersions(message.greeting.Version, Version); err != nil {
		return message.greeting, err
	}
	return message.greeting, s.stream.SendMsg(outgoingVersion(Version))
}

// Recv waits for a report and passes it to handle, which may keep its strings
// and its asks' parts, but nothing else.
func (s Server) Recv(handle func(*protocol.Report) error) error {
	var message incomingReport
	if err := s.stream.RecvMsg(&message); err != nil {
		return err
	}
	defer reports.Put(message.report)
	if message.err != nil {
		return message.err
	}
	return handle(message.report)
}

// Send sends an update without its Rules, for which SendRules must go first.
func (s Server) Send(update *protocol.Update) error {
	return s.stream.SendMsg((*outgoingUpdate)(update))
}

// SendRules sends a marshalled ruleset.Delta, which the next update brings into force.
func (s Server) SendRules(delta []byte) error {
	for chunk := range slices.Chunk(delta, rulesChunk) {
		if err := s.stream.SendMsg(outgoingRules(chunk)); err != nil {
			return err
		}
	}
	return nil
}

// SendWaiting says that this replica is alive and waits for a leader.
func (s Server) SendWaiting() error { return s.stream.SendMsg(outgoingWaiting{}) }

// SendRedirect names the leader. The stream should then end.
func (s Server) SendRedirect(address string) error {
	return s.stream.SendMsg(outgoingRedirect(address))
}

// SendReplicas lists the replicas' addresses, the leader's first.
func (s Server) SendReplicas(addresses []string) error {
	return s.stream.SendMsg(outgoingReplicas(addresses))
}
