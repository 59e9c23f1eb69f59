package stream

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/base/wake"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// highBacklog is where reading from an agent stops until it reads in turn.
// gRPC's flow control then holds it back.
const highBacklog = 4 * protocol.MaxItems

// errProbe keeps a probe from joining, which would end its agent's real stream.
var errProbe = errors.New("this server does not answer probes")

// Clock returns the server's time, and whether it may serve at that time.
type Clock func() (now time.Duration, serving bool)

// served is a stream while a server serves it. Its reader and its senders are
// goroutines apart from the handler's, because gRPC unblocks them only when
// the handler returns.
type served struct {
	*Stream
	server session.Server
	clock  Clock
	link   *session.Link

	// owed counts the reasons to flush. Whoever raises it from zero sees that it
	// gets back there, so a report's reader answers it without waking anybody.
	owed    atomic.Int64
	drained wake.Signal
	failed  chan error
	ended   atomic.Bool
	// rules is what the agent has, once this stream has sent any.
	rules    *rules.Set
	replicas []string
}

// Serve joins the agent to server and carries its messages until the stream
// ends. It returns ErrStopped once stop is closed or clock says not to serve.
// It may be called once.
func (s *Stream) Serve(stop <-chan struct{}, server session.Server, clock Clock) error {
	if s.Probe {
		return errProbe
	}
	e := &served{Stream: s, server: server, clock: clock, drained: wake.New(), failed: make(chan error, 1)}
	now, serving := clock()
	if !serving {
		return ErrStopped
	}
	var err error
	e.owed.Store(1) // Nothing is sent until the link is known.
	if e.link, err = server.Join(now, s.confinedHello(), e.notify); err != nil {
		return err
	}
	defer e.link.Close()
	defer e.ended.Store(true)

	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	go e.send()
	go func() { e.fail(e.read(ctx)) }()

	if err = e.supervise(stop); errors.Is(err, ErrStopped) {
		// Answers that are already counted should still reach their askers.
		flushed := make(chan struct{})
		go func() {
			defer close(flushed)
			_ = e.flush() // The stream is ending either way.
		}()
		select {
		case <-flushed:
		case <-time.After(flushTimeout):
		}
	}
	return err
}

// fail ends the session, unless err is nil or something else has.
func (e *served) fail(err error) {
	if err == nil {
		return
	}
	select {
	case e.failed <- err:
	default:
	}
}

func (e *served) supervise(stop <-chan struct{}) error {
	recheck := time.NewTicker(recheckEvery)
	defer recheck.Stop()
	for {
		select {
		case <-stop:
			return ErrStopped
		case err := <-e.failed:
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

func (e *served) read(ctx context.Context) error {
	handle := func(report *protocol.Report) error {
		now, serving := e.clock()
		if !serving {
			return ErrStopped
		}
		if e.owed.Add(1) == 1 {
			defer e.reply()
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

func (e *served) notify() {
	if e.owed.Add(1) == 1 {
		go e.send()
	}
}

// reply is the reader's turn to send. It leaves all but one update to another
// goroutine, since heartbeats must be read however much there is to say.
func (e *served) reply() {
	owed := e.owed.Load()
	_, err := e.sendNext()
	if e.fail(err); e.link.Backlog() > 0 || e.owed.Add(-owed) > 0 {
		go e.send()
	}
}

func (e *served) send() {
	for owed := e.owed.Load(); owed > 0; owed = e.owed.Add(-owed) {
		e.fail(e.flush())
	}
}

// flush sends all that waits. Whatever gathers during one send goes in the
// next, so batches grow with the load.
func (e *served) flush() error {
	for {
		if sent, err := e.sendNext(); !sent || err != nil {
			return err
		}
	}
}

func (e *served) sendNext() (sent bool, err error) {
	select {
	case e.sending <- struct{}{}:
	case <-e.ctx.Done():
		return false, e.ctx.Err()
	}
	defer func() { <-e.sending }()
	now, serving := e.clock()
	if !serving || e.ended.Load() {
		return false, ErrStopped
	}
	update, ok := e.link.Drain(now)
	if !ok {
		return false, e.link.Err()
	}
	e.drained.Send()
	if err := e.sendReplicas(); err != nil {
		return false, err
	}
	if update.Rules != nil {
		if err := e.sendRules(update.Rules); err != nil {
			return false, err
		}
	}
	e.confineUpdate(&update)
	return true, e.wire.Send(&update)
}

func (e *served) sendRules(all *rules.Set) error {
	visible := e.service.deltas.visible(all, e.caller.Prefixes)
	if e.rules == nil && e.RulesDigest == ruleset.Digest(visible) {
		e.rules = visible // The first update still says which rules hold.
	}
	delta, err := e.service.deltas.between(e.rules, visible)
	if err != nil {
		return err
	}
	e.rules = visible
	return e.wire.SendRules(delta)
}

func (e *served) sendReplicas() error {
	if e.Replicas == nil || slices.Equal(e.Replicas(), e.replicas) {
		return nil
	}
	e.replicas = e.Replicas()
	return e.wire.SendReplicas(e.replicas)
}
