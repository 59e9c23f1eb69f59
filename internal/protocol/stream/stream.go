// Package stream serves agents' streams from an session.Server: a leader's
// ledger or a daemon's relay. It authenticates, confines a token to its rules,
// sends rules incrementally, and keeps a slow agent from hurting any other.
package stream

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/protocol/wire"
	rationv1 "github.com/ration-limiter/ration/proto/ration/v1"
)

const (
	// helloTimeout is how long a new stream may stay silent.
	helloTimeout = 10 * time.Second
	// recheckEvery is how soon a revoked token ends its streams.
	recheckEvery = time.Second
	// flushTimeout is how long an ending stream waits for its agent to read.
	flushTimeout = 20 * time.Millisecond
)

// ErrStopped means that the server stopped serving, through no fault of the
// agent, which may be redirected.
var ErrStopped = errors.New("the server has stopped serving agents")

// Register adds the agents' service to a server that has wire.ServerCodec. handle
// gets each authenticated stream after its hello, and normally calls Serve; the
// stream ends when it returns.
func Register(server grpc.ServiceRegistrar, guard *access.Guard, log *zap.Logger, handle func(*Stream) error) {
	rationv1.RegisterRationServer(server, &service{guard: guard, log: log, handle: handle})
}

type service struct {
	rationv1.UnimplementedRationServer
	guard  *access.Guard
	log    *zap.Logger
	handle func(*Stream) error
	deltas deltas
}

// Stream is one agent's stream.
type Stream struct {
	wire.Greeting
	// Replicas, if set before Serve, lists the addresses that the agent is kept
	// told of, the leader's first. It is called for every update.
	Replicas func() []string

	service *service
	ctx     context.Context
	wire    wire.Server
	caller  access.Identity
	// sending is held by the one goroutine that may send.
	sending chan struct{}
}

// Connect implements rationv1.RationServer.
func (v *service) Connect(raw rationv1.Ration_ConnectServer) error {
	s := &Stream{service: v, ctx: raw.Context(), wire: wire.Accept(raw), sending: make(chan struct{}, 1)}
	var err error
	if s.caller, err = v.guard.Authenticate(s.ctx, access.Use); err != nil {
		return err
	}
	if s.Greeting, err = s.greeting(); err == nil {
		err = v.handle(s)
	}
	err = statusOf(err)
	switch status.Code(err) {
	case codes.InvalidArgument, codes.ResourceExhausted, codes.FailedPrecondition:
		v.log.Warn("ended an agent's stream", zap.String("agent", s.Name), zap.Error(err))
	default:
	}
	return err
}

func (s *Stream) greeting() (wire.Greeting, error) {
	var greeting wire.Greeting
	received := make(chan error, 1)
	go func() {
		var err error
		greeting, err = s.wire.Greeting()
		received <- err
	}()
	select {
	case err := <-received:
		return greeting, err
	case <-time.After(helloTimeout):
		return wire.Greeting{}, status.Error(codes.DeadlineExceeded, "no hello came")
	}
}

// Context ends when the agent has gone.
func (s *Stream) Context() context.Context { return s.ctx }

// Waiting tells the agent that this replica is alive and waits for a leader.
// It may be called only before Serve.
func (s *Stream) Waiting() error { return s.wire.SendWaiting() }

// Redirect sends the agent to the leader at address, before or after Serve.
func (s *Stream) Redirect(address string) error {
	select {
	case s.sending <- struct{}{}:
		return s.wire.SendRedirect(address)
	case <-time.After(flushTimeout):
		return session.ErrBacklog
	}
}

// reauthenticate fails once the token is revoked, or sees other rules than it did.
func (s *Stream) reauthenticate() error {
	caller, err := s.service.guard.Authenticate(s.ctx, access.Use)
	if err == nil && !slices.Equal(caller.Prefixes, s.caller.Prefixes) {
		return status.Error(codes.Aborted, "the token's prefixes have changed")
	}
	return err
}

func statusOf(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	code := codes.Unavailable
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, session.ErrClosed):
		return nil
	case errors.Is(err, session.ErrNonsense), errors.Is(err, wire.ErrMalformed):
		code = codes.InvalidArgument
	case errors.Is(err, session.ErrBacklog), errors.Is(err, session.ErrFull):
		code = codes.ResourceExhausted
	case errors.Is(err, session.ErrReplaced), errors.Is(err, session.ErrExpired):
		code = codes.Aborted
	}
	return status.Error(code, err.Error())
}
