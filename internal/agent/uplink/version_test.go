package uplink_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/ration-limiter/ration/internal/agent/uplink"
	"github.com/ration-limiter/ration/internal/protocol"
	rationv1 "github.com/ration-limiter/ration/proto/ration/v1"
)

// firstVersion is a leader that states no version, and serves whoever comes.
type firstVersion struct {
	rationv1.UnimplementedRationServer
}

func (firstVersion) Connect(stream rationv1.Ration_ConnectServer) error {
	update := &rationv1.ServerMessage{Message: &rationv1.ServerMessage_Update{Update: &rationv1.Update{Term: 1}}}
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
		if err := errors.Join(stream.Send(update), stream.Send(update)); err != nil {
			return err
		}
	}
}

func TestALeaderOfAnotherVersionIsRefusedAndLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(4096), grpc.NewServer()
		rationv1.RegisterRationServer(server, firstVersion{})
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		dial := grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			if address == "dead:1" {
				return nil, errors.New("refused")
			}
			return listener.DialContext(ctx)
		})
		core, logged := observer.New(zap.WarnLevel)
		config := uplink.Config{
			Addresses: []string{"dead:1", "old:1"}, Hello: protocol.Hello{ID: 1}, Log: zap.New(core),
			DialOptions: []grpc.DialOption{dial, grpc.WithTransportCredentials(insecure.NewCredentials())},
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		uplink.Run(ctx, config, func(context.Context, uplink.Stream) error {
			t.Error("a session began")
			return nil
		})

		warnings := logged.All()
		require.Len(t, warnings, 2)
		require.Contains(t, warnings[1].ContextMap()["error"],
			"the agent speaks version 2 of Ration's protocol and the server speaks version 1: upgrade the server")
	})
}
