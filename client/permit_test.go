package client_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// briefPermits grants permits that last 3 ms, and shows the calls that follow.
type briefPermits struct {
	daemonv1.UnimplementedDaemonServiceServer
	renewed, released chan string
}

func (b briefPermits) Batch(stream daemonv1.DaemonService_BatchServer) error {
	for response := (&daemonv1.BatchResponse{}); stream.Send(response) == nil; {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		response = &daemonv1.BatchResponse{}
		for _, call := range request.GetCalls() {
			response.Answers = append(response.Answers, &daemonv1.Answer{Tag: call.GetTag(), Decision: &daemonv1.Decision{Allowed: true, Id: "p", TtlMs: 3}})
			if release := call.GetRelease(); release != nil {
				b.released <- release.GetId()
			} else if renew := call.GetRenew(); renew != nil {
				select {
				case b.renewed <- renew.GetId():
				default:
				}
			}
		}
	}
	return nil
}

func TestAPermitIsRenewedUntilItIsReleasedOnce(t *testing.T) {
	seen := briefPermits{renewed: make(chan string), released: make(chan string, 3)}
	server, listener := grpc.NewServer(), agenttest.Listen(t)
	daemonv1.RegisterDaemonServiceServer(server, seen)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	c := connect(t, listener.Addr().String())
	permit, err := c.Limiter("pool").TryAcquire(t.Context(), "")
	require.NoError(t, err)
	for range 3 {
		assert.Equal(t, "p", <-seen.renewed)
	}
	permit.Release()
	permit.Release()
	require.NoError(t, c.Close())
	assert.Len(t, seen.released, 1)
}
