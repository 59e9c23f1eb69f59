package speed

import (
	"context"
	"io"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ration-limiter/ration/bench/internal/rig"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

// A server and its floor are called by the same code.

func dial(r *rig.Rig, server *rig.Server) (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if server.TLS != nil {
		transport = credentials.NewTLS(server.TLS)
	}
	conn, err := grpc.NewClient("passthrough:///"+server.Address, grpc.WithTransportCredentials(transport),
		grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))
	if err == nil {
		r.Defer(func() { _ = conn.Close() })
	}
	return conn, err
}

// window is fixed, which spares gRPC the pings with which it would size one.
const window = 1 << 20

func checkOverGRPC(_ context.Context, r *rig.Rig, server *rig.Server) (subject, error) {
	conn, err := dial(r, server)
	service := daemonv1.NewDaemonServiceClient(conn)
	return subject{decide: each(func(key string) (bool, error) {
		decision, err := service.Check(context.Background(), &daemonv1.CheckRequest{Rule: ruleName, Key: key})
		return decision.GetAllowed() && !decision.GetOutage(), err
	})}, err
}

func checkOverHTTP(_ context.Context, r *rig.Rig, server *rig.Server) (subject, error) {
	url := server.URL + "/v1/check"
	return overHTTP(r, server, func(key string) (*http.Request, error) {
		request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(`{"rule":"`+ruleName+`","key":"`+key+`"}`))
		if err == nil {
			request.Header.Set("Content-Type", "application/json")
		}
		return request, err
	}), nil
}

const keyHeader = "X-User"

func getOverHTTP(_ context.Context, r *rig.Rig, server *rig.Server) (subject, error) {
	return overHTTP(r, server, func(key string) (*http.Request, error) {
		request, err := http.NewRequest(http.MethodGet, server.URL, nil)
		if err == nil {
			request.Header.Set(keyHeader, key)
		}
		return request, err
	}), nil
}

func overHTTP(r *rig.Rig, server *rig.Server, build func(key string) (*http.Request, error)) subject {
	transport := &http.Transport{MaxIdleConnsPerHost: manyCallers, TLSClientConfig: server.TLS}
	r.Defer(transport.CloseIdleConnections)
	return subject{decide: each(func(key string) (bool, error) {
		request, err := build(key)
		if err != nil {
			return false, err
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return false, err
		}
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		return response.StatusCode == http.StatusOK, err
	})}
}
