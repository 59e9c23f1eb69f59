package wire

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	rationv1 "github.com/ration-limiter/ration/proto/ration/v1"
)

// typical returns a report of asks and usages by turns, and an update with an
// answer to each ask and a level for each usage.
func typical(items int) (*protocol.Report, *protocol.Update) {
	report := &protocol.Report{Seq: 1e6, Term: 9, Sent: time.Hour, Clock: time.Hour, Grants: 1000, Complete: true}
	update := &protocol.Update{
		Term: 9, Clock: time.Hour, Interval: protocol.DefaultInterval, Seats: []protocol.Seat{{Position: 3, Count: 100}},
		Lease: protocol.Lease, Echo: time.Hour, Acked: 1e6, Durable: 1e6,
	}
	state := protocol.State{Term: 9, Serial: 1e6, Snapshot: tokens.Snapshot{Level: 99, Progress: 1 << 31, Burst: 100}}
	for i := range uint64(items) {
		key := protocol.Key{Rule: "api", Name: fmt.Sprintf("tenant-%05d", i)}
		if i%2 == 0 {
			report.Asks = append(report.Asks, protocol.Ask{ID: 1e6 + i, Parts: []protocol.Part{{Key: key, Cost: 1}}})
			update.Answers = append(update.Answers, protocol.Answer{ID: 1e6 + i, Verdict: protocol.Admitted, States: []protocol.State{state}})
			continue
		}
		report.Usages = append(report.Usages, protocol.Usage{
			Key: key, Charges: []protocol.Charge{{Age: time.Millisecond, Tokens: 5}},
			Held: allocator.Share{Rate: 50e6, Cap: 20}, Level: 15, Demand: 50e6, Cost: 1,
		})
		update.Levels = append(update.Levels, protocol.Level{Key: key, State: state})
	}
	return report, update
}

func forSizes(b *testing.B, run func(*testing.B, *protocol.Report, *protocol.Update)) {
	for _, items := range []int{1, 50, protocol.MaxItems} {
		b.Run(fmt.Sprint(items), func(b *testing.B) {
			report, update := typical(items)
			b.ReportAllocs()
			run(b, report, update)
		})
	}
}

// direct is a stream that hands the codec's own buffers back to it.
type direct struct {
	codec codec
	data  mem.BufferSlice
}

func (d *direct) SendMsg(message any) (err error) {
	d.data, err = d.codec.Marshal(message)
	return err
}

func (d *direct) RecvMsg(message any) error {
	defer d.data.Free()
	return d.codec.Unmarshal(d.data, message)
}

// BenchmarkReport encodes and decodes a report.
func BenchmarkReport(b *testing.B) {
	forSizes(b, func(b *testing.B, report *protocol.Report, _ *protocol.Update) {
		stream := &direct{codec: newCodec()}
		client := Client{stream: stream}
		for b.Loop() {
			if client.Send(report) != nil || (Server{stream}).Recv(func(*protocol.Report) error { return nil }) != nil {
				b.Fatal("the report did not arrive")
			}
		}
	})
}

// BenchmarkUpdate encodes and decodes an update.
func BenchmarkUpdate(b *testing.B) {
	forSizes(b, func(b *testing.B, _ *protocol.Report, update *protocol.Update) {
		stream := &direct{codec: newCodec()}
		client := Client{stream: stream, matched: true}
		for b.Loop() {
			err := Server{stream}.Send(update)
			if _, ok, _ := client.Recv(); err != nil || !ok {
				b.Fatal("the update did not arrive")
			}
		}
	})
}

// answerer answers every report with one update.
type answerer struct {
	rationv1.UnimplementedRationServer
	update *protocol.Update
}

func (a answerer) Connect(stream rationv1.Ration_ConnectServer) error {
	server := Accept(stream)
	_, err := server.Greeting()
	for err == nil {
		err = server.Recv(func(*protocol.Report) error { return server.Send(a.update) })
	}
	return err
}

// BenchmarkRoundTrip sends a report and receives an update, by gRPC over loopback.
func BenchmarkRoundTrip(b *testing.B) {
	forSizes(b, func(b *testing.B, report *protocol.Report, update *protocol.Update) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		server := grpc.NewServer(ServerCodec(), grpc.StaticStreamWindowSize(Window), grpc.StaticConnWindowSize(Window))
		rationv1.RegisterRationServer(server, answerer{update: update})
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithStaticStreamWindowSize(Window), grpc.WithStaticConnWindowSize(Window))
		require.NoError(b, err)
		defer conn.Close()
		client, err := Open(b.Context(), conn, protocol.Hello{ID: 1}, nil, "")
		require.NoError(b, err)
		for b.Loop() {
			err := client.Send(report)
			if _, ok, _ := client.Recv(); err != nil || !ok {
				b.Fatal("no update came")
			}
		}
	})
}
