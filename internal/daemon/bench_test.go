package daemon_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/ration-limiter/ration/client"
	"github.com/ration-limiter/ration/internal/daemon"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/daemontest"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

const benchCallers = 50

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// drive shares b.N calls among the callers. It also reports the CPU time of
// both ends, which a busy machine disturbs less than the wall time.
func drive(b *testing.B, newCaller func() (call func() error)) {
	calls := make([]func() error, benchCallers)
	for i := range calls {
		calls[i] = newCaller()
	}
	var taken atomic.Int64
	var callers sync.WaitGroup
	b.ReportAllocs()
	b.ResetTimer()
	before := cpuTime(b)
	for _, call := range calls {
		callers.Go(func() {
			for taken.Add(1) <= int64(b.N) {
				if err := call(); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	callers.Wait()
	b.ReportMetric(float64(cpuTime(b)-before)/float64(b.N), "cpu-ns/op")
}

func benchDaemon(b *testing.B) *daemontest.Daemon {
	return daemontest.Start(b, daemon.Config{Agent: agenttest.Local(b, testRules)})
}

type emptyService struct {
	daemonv1.UnimplementedDaemonServiceServer
}

func (emptyService) Check(context.Context, *daemonv1.CheckRequest) (*daemonv1.Decision, error) {
	return &daemonv1.Decision{}, nil
}

func BenchmarkUnary(b *testing.B) {
	check := func(b *testing.B, d *daemontest.Daemon, request *daemonv1.CheckRequest) {
		verbs := daemonv1.NewDaemonServiceClient(d.Dial(b))
		drive(b, func() func() error {
			return func() error { _, err := verbs.Check(context.Background(), request); return err }
		})
	}
	b.Run("empty", func(b *testing.B) {
		server, listener := grpc.NewServer(), agenttest.Listen(b)
		daemonv1.RegisterDaemonServiceServer(server, emptyService{})
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		check(b, &daemontest.Daemon{GRPC: listener.Addr().String()}, &daemonv1.CheckRequest{})
	})
	b.Run("daemon", func(b *testing.B) { check(b, benchDaemon(b), &daemonv1.CheckRequest{Rule: "huge", Key: "acme"}) })
}

func BenchmarkClient(b *testing.B) {
	c, err := client.Connect(b.Context(), benchDaemon(b).GRPC)
	require.NoError(b, err)
	defer c.Close()
	huge := c.Limiter("huge")
	require.NoError(b, huge.Wait(b.Context(), "acme"))
	drive(b, func() func() error {
		return func() error { _, err := huge.Allow(context.Background(), "acme"); return err }
	})
}

func BenchmarkHTTP(b *testing.B) {
	// The caller is as light as can be, so as not to hide the server's cost.
	post := func(b *testing.B, address string) {
		const body = `{"rule":"huge","key":"acme"}`
		request := fmt.Appendf(nil, "POST /v1/check HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", address, len(body), body)
		drive(b, func() func() error {
			conn, err := new(net.Dialer).DialContext(b.Context(), "tcp", address)
			require.NoError(b, err)
			b.Cleanup(func() { assert.NoError(b, conn.Close()) })
			answers := bufio.NewReader(conn)
			return func() error {
				if _, err := conn.Write(request); err != nil {
					return err
				}
				return readOK(answers)
			}
		})
	}
	b.Run("empty", func(b *testing.B) {
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		defer server.Close()
		post(b, server.Listener.Addr().String())
	})
	b.Run("daemon", func(b *testing.B) { post(b, benchDaemon(b).HTTP) })
}

func readOK(answers *bufio.Reader) error {
	response, err := http.ReadResponse(answers, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("answered %s", response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
