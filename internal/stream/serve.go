package stream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/rules"
)

// highBacklog is where reading from an agent stops until it reads in turn.
// gRPC's flow control then holds it back.
const highBacklog = 4 * allocator.MaxItems

// Clock returns the server's time, and whether it may serve at that time.
type Clock func() (now time.Duration, serving bool)

// session is a stream while a server serves it. Its reader and its sender are
// goroutines apart from the handler's, because gRPC unblocks them only when
// the handler returns.
type session struct {
	*Stream
	server allocator.Server
	clock  Clock
	link   *allocator.Link

	pending, drained chan struct{}
	// rules is what the agent has, once this stream has sent any.
	rules    *rules.Set
	replicas []string
}

// Serve joins the agent to server and carries its messages until the stream
// ends. It returns ErrStopped once stop is closed or clock says not to serve.
// It may be called once.
func (s *Stream) Serve(stop <-chan struct{}, server allocator.Server, clock Clock) error {
	e := &session{Stream: s, server: server, clock: clock, pending: make(chan struct{}, 1), drained: make(chan struct{}, 1)}
	now, serving := clock()
	if !serving {
		return ErrStopped
	}
	var err error
	if e.link, err = server.Join(now, s.confinedHello(), func() { signal(e.pending) }); err != nil {
		return err
	}
	defer e.link.Close()

	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	read, sent := make(chan error, 1), make(chan error, 1)
	s.sending <- struct{}{}
	go func() { read <- e.read(ctx) }()
	go func() { sent <- e.send(ctx); <-s.sending }()

	if err = e.supervise(stop, read, sent); errors.Is(err, ErrStopped) {
		// Answers that are already counted should still reach their askers.
		cancel()
		select {
		case s.sending <- struct{}{}:
			<-s.sending
		case <-time.After(flushTimeout):
		}
	}
	return err
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (e *session) supervise(stop <-chan struct{}, read, sent <-chan error) error {
	recheck := time.NewTicker(recheckEvery)
	defer recheck.Stop()
	for {
		select {
		case <-stop:
			return ErrStopped
		case err := <-read:
			return err
		case err := <-sent:
			return err
		case <-recheck.C:
			// A sender that is stuck cannot notice that the link has ended.
			if err := e.link.Err(); err != nil {
				return err
			}
			if err := e.reauthenticate(); err != nil {
				return err
			}
		}
	}
}

func (e *session) read(ctx context.Context) error {
	handle := func(report *allocator.Report) error {
		now, serving := e.clock()
		if !serving {
			return ErrStopped
		}
		e.confineReport(report)
		return e.server.Report(now, e.link, report)
	}
	for {
		if err := e.wire.Recv(handle); err != nil {
			return err
		}
		for e.link.Backlog() > highBacklog {
			select {
			case <-e.drained:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

func (e *session) send(ctx context.Context) error {
	for {
		select {
		case <-e.pending:
		case <-ctx.Done():
		}
		if err := e.flush(); err != nil {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}

// flush sends all that waits. Whatever gathers during one send goes in the
// next, so batches grow with the load.
func (e *session) flush() error {
	for {
		now, serving := e.clock()
		if !serving {
			return ErrStopped
		}
		update, ok := e.link.Drain(now)
		if !ok {
			return e.link.Err()
		}
		signal(e.drained)
		if err := e.sendReplicas(); err != nil {
			return err
		}
		if update.Rules != nil {
			if err := e.sendRules(update.Rules); err != nil {
				return err
			}
		}
		e.confineUpdate(&update)
		if err := e.wire.Send(&update); err != nil {
			return err
		}
	}
}

func (e *session) sendRules(all *rules.Set) error {
	visible := e.service.deltas.visible(all, e.caller.Prefixes)
	if e.rules == nil && e.RulesDigest == visible.Digest() {
		e.rules = visible // The first update still says which rules hold.
	}
	delta, err := e.service.deltas.between(e.rules, visible)
	if err != nil {
		return err
	}
	e.rules = visible
	return e.wire.SendRules(delta)
}

func (e *session) sendReplicas() error {
	if e.Replicas == nil || slices.Equal(e.Replicas(), e.replicas) {
		return nil
	}
	e.replicas = e.Replicas()
	return e.wire.SendReplicas(e.replicas)
}
