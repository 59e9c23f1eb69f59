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

// connect makes a connection for one stream. That keeps gRPC's backoff and its
// cache of DNS out of the way.
func (c *Config) connect(address string) (*grpc.ClientConn, error) {
	options := append([]grpc.DialOption{
		grpc.WithStaticStreamWindowSize(wire.Window), grpc.WithStaticConnWindowSize(wire.Window), grpc.WithDisableRetry(),
	}, c.DialOptions...)
	return dial.NewClient(address, options...)
}

// attempt connects to address and, if it serves, runs a session there; lasted is
// zero if it did not.
func (u *uplink) attempt(ctx context.Context, address string, patience time.Duration) (lasted time.Duration, err error) {
	conn, err := u.connect(address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	s := &stream{config: &u.Config, ctx: ctx, cancel: cancel, received: make(chan struct{})}
	s.client, s.first, err = awaitAnswer(cancel, patience, func() (*wire.Client, error) {
		return wire.Open(ctx, conn, u.Hello, u.rules, u.suspect)
	})
	if err != nil {
		if errors.Is(context.Cause(ctx), errSilent) {
			u.patience = min(max(2*patience, minPatience), maxPatience)
			return 0, errSilent
		}
		return 0, err
	}
	u.suspect, u.referred, u.patience, u.warned = "", "", minPatience, nil
	u.Log.Info("connected", zap.String("address", address), zap.Int64("term", s.first.Term))

	began := time.Now()
	err = u.session(ctx, s)
	lasted = max(time.Since(began), 1)
	s.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.searches.Wait()
	u.rules, u.replicas, u.turn = s.client.Rules(), s.client.Replicas(), turnOf(s.seats)
	var found *wire.RedirectError
	if errors.As(context.Cause(ctx), &found) {
		u.turn = 0 // The search has waited for it.
		return lasted, found
	}
	return lasted, cmp.Or(s.ended, err)
}

// awaitAnswer opens a stream and waits for its first update, for as long as the
// server shows signs of life. cancel ends the stream.
func awaitAnswer(cancel context.CancelCauseFunc, patience time.Duration, open func() (*wire.Client, error)) (*wire.Client, *protocol.Update, error) {
	silence := time.AfterFunc(patience, func() { cancel(errSilent) })
	defer silence.Stop()
	client, err := open()
	if err != nil {
		return nil, nil, err
	}
	for {
		update, ok, err := client.Recv()
		if ok || err != nil {
			return client, &update, err
		}
		// Applying the largest rules takes seconds.
		silence.Reset(maxPatience)
	}
}

type stream struct {
	config *Config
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
	// stopSearch is set while the leader is unconfirmed.
	stopSearch context.CancelFunc
	searches   sync.WaitGroup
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
		s.first = nil
		s.note(first)
		return *first, nil
	}
	for s.ended == nil && s.ctx.Err() == nil {
		update, ok, err := s.client.Recv()
		if ok {
			s.note(&update)
			return update, nil
		}
		if err != nil && s.ctx.Err() == nil {
			s.ended = err
			close(s.received)
		}
	}
	return protocol.Update{}, cmp.Or(s.ended, s.ctx.Err())
}

// note keeps a search going for as long as updates say that the leader is
// unconfirmed. One that finds another leader ends the stream with a redirect.
func (s *stream) note(update *protocol.Update) {
	s.seats = update.Seats
	// A daemon, whose terms are negative, searches for all its processes.
	wanted := update.Unconfirmed && update.Term > 0
	switch {
	case wanted && s.stopSearch == nil:
		search := newSearch(s.config, s.client.Replicas(), s.seats)
		ctx, stop := context.WithCancel(s.ctx)
		s.stopSearch = stop
		s.searches.Go(func() {
			if leader, found := search.run(ctx); found {
				s.cancel(&wire.RedirectError{Address: leader})
			}
		})
	case !wanted && s.stopSearch != nil:
		s.stopSearch()
		s.stopSearch = nil
	}
}
