package uplink

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/ration-limiter/ration/internal/base/dial"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/wire"
)

// reasonTimeout is for a session that is not receiving when a send fails.
const reasonTimeout = 50 * time.Millisecond

var errSilent = errors.New("the server did not answer in time")

// attempt connects to address and, if it serves, runs a session there; lasted is
// zero if it did not. Each
// attempt has a connection of its own, which keeps gRPC's backoff and its cache
// of DNS out of the way.
func (u *uplink) attempt(ctx context.Context, address string, patience time.Duration) (lasted time.Duration, err error) {
	options := append([]grpc.DialOption{
		grpc.WithStaticStreamWindowSize(wire.Window), grpc.WithStaticConnWindowSize(wire.Window), grpc.WithDisableRetry(),
	}, u.DialOptions...)
	conn, err := dial.NewClient(address, options...)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	s := &stream{ctx: ctx, cancel: cancel, received: make(chan struct{})}
	if err := u.open(ctx, conn, s, patience); err != nil {
		if errors.Is(context.Cause(ctx), errSilent) {
			u.patience = min(max(2*patience, minPatience), maxPatience)
			return 0, errSilent
		}
		return 0, err
	}
	u.suspect, u.patience, u.warned = "", minPatience, nil
	u.Log.Info("connected", zap.String("address", address), zap.Int64("term", s.first.Term))

	began := time.Now()
	err = u.session(ctx, s)
	lasted = max(time.Since(began), 1)
	s.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	u.rules, u.replicas, u.turn = s.client.Rules(), s.client.Replicas(), turnOf(s.seats)
	return lasted, cmp.Or(s.ended, err)
}

// open waits for the first update, for as long as the server shows signs of life.
func (u *uplink) open(ctx context.Context, conn *grpc.ClientConn, s *stream, patience time.Duration) (err error) {
	silence := time.AfterFunc(patience, func() { s.cancel(errSilent) })
	defer silence.Stop()
	if s.client, err = wire.Open(ctx, conn, u.Hello, u.rules, u.suspect); err != nil {
		return err
	}
	for {
		update, ok, err := s.client.Recv()
		if ok || err != nil {
			s.first = &update
			return err
		}
		// Applying the largest rules takes seconds.
		silence.Reset(maxPatience)
	}
}

type stream struct {
	client *wire.Client
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu    sync.Mutex // held by Recv
	first *protocol.Update
	seats []protocol.Seat
	// ended is the server's reason for ending the stream.
	ended error
	// received is closed once ended is set.
	received chan struct{}
}

func (s *stream) Close() { s.cancel(nil) }

func (s *stream) Send(report *protocol.Report) error {
	err := s.client.Send(report)
	if err != nil {
		// Let Recv find the reason, which may be a redirect, before the session ends.
		select {
		case <-s.received:
		case <-s.ctx.Done():
		case <-time.After(reasonTimeout):
		}
	}
	return err
}

func (s *stream) Recv() (protocol.Update, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first := s.first; first != nil {
		s.first, s.seats = nil, first.Seats
		return *first, nil
	}
	for s.ended == nil && s.ctx.Err() == nil {
		update, ok, err := s.client.Recv()
		if ok {
			s.seats = update.Seats
			return update, nil
		}
		if err != nil && s.ctx.Err() == nil {
			s.ended = err
			close(s.received)
		}
	}
	return protocol.Update{}, cmp.Or(s.ended, s.ctx.Err())
}
