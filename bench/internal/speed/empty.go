package speed

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"os"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/bench/internal/rig"
	"github.com/ration-limiter/ration/middleware"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

var (
	emptyGRPC   = emptyServer("An empty gRPC call", checkOverGRPC)
	emptyPost   = emptyServer("An empty HTTP handler", checkOverHTTP)
	emptyGet    = emptyServer("An empty HTTP handler", getOverHTTP)
	emptyStream = emptyServer("An empty round trip on a stream", func(ctx context.Context, r *rig.Rig, server *rig.Server) (subject, error) {
		conn, err := dial(r, server)
		if err != nil {
			return subject{}, err
		}
		stream, err := daemonv1.NewDaemonServiceClient(conn).Batch(ctx)
		// This serves one caller only.
		return subject{decide: each(func(string) (bool, error) {
			if err := stream.Send(&daemonv1.BatchRequest{}); err != nil {
				return false, err
			}
			_, err := stream.Recv()
			return true, err
		})}, err
	})
)

func emptyServer(name string, connect func(context.Context, *rig.Rig, *rig.Server) (subject, error)) contender {
	return contender{name, floor, func(ctx context.Context, r *rig.Rig, w work) (subject, error) {
		server, err := startEmpty(ctx, r, w)
		if err != nil {
			return subject{}, err
		}
		return connect(ctx, r, server)
	}}
}

func startEmpty(ctx context.Context, r *rig.Rig, w work, args ...string) (*rig.Server, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	addresses, err := rig.FreeAddresses(2)
	if err != nil {
		return nil, err
	}
	server := &rig.Server{Address: addresses[0], URL: "http://" + addresses[1]}
	if w.tls {
		certificate, err := r.Certificate()
		if err != nil {
			return nil, err
		}
		server.URL, server.TLS = "https://"+addresses[1], certificate.Client
		args = append(args, "--cert", certificate.Cert, "--key", certificate.Key)
	}
	args = append([]string{self, "empty", addresses[0], addresses[1]}, args...)
	server.Process, err = r.Start(ctx, rig.Command{Name: "empty", Args: args, Address: addresses[1]})
	return server, err
}

// Empty is a command that serves calls by doing nothing.
type Empty struct {
	GRPC      string `arg:""`
	HTTP      string `arg:""`
	Cert, Key string
	Leader    string `help:"Guard the HTTP handler with the middleware."`
}

// emptyHeapFloor is the same relief from the collector that the daemon gives itself.
const emptyHeapFloor = 4 << 20

// Run serves until the process is killed.
func (e *Empty) Run(ctx context.Context) error {
	defer runtime.KeepAlive(make([]byte, emptyHeapFloor))
	var handler http.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	if e.Leader != "" {
		a, err := agent.Connect(ctx, e.Leader)
		if err != nil {
			return err
		}
		<-a.Ready()
		handler = (&middleware.HTTP{Limiter: a.Limiter(ruleName), Key: middleware.Header(keyHeader)}).Wrap(handler)
	}
	options := []grpc.ServerOption{
		grpc.NumStreamWorkers(manyCallers), grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window),
	}
	calls, err := net.Listen("tcp", e.GRPC)
	if err != nil {
		return err
	}
	requests, err := net.Listen("tcp", e.HTTP)
	if err != nil {
		return err
	}
	if e.Cert != "" {
		pair, err := tls.LoadX509KeyPair(e.Cert, e.Key)
		if err != nil {
			return err
		}
		config := &tls.Config{Certificates: []tls.Certificate{pair}}
		options, requests = append(options, grpc.Creds(credentials.NewTLS(config))), tls.NewListener(requests, config)
	}
	server := grpc.NewServer(options...)
	daemonv1.RegisterDaemonServiceServer(server, emptyService{})
	var group errgroup.Group
	group.Go(func() error { return server.Serve(calls) })
	group.Go(func() error { return (&http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}).Serve(requests) })
	return group.Wait()
}

type emptyService struct {
	daemonv1.UnimplementedDaemonServiceServer
}

func (emptyService) Check(context.Context, *daemonv1.CheckRequest) (*daemonv1.Decision, error) {
	return &daemonv1.Decision{Allowed: true}, nil
}

func (emptyService) Batch(stream daemonv1.DaemonService_BatchServer) error {
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
		if err := stream.Send(&daemonv1.BatchResponse{}); err != nil {
			return err
		}
	}
}
