package client

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/backoff"
	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/daemon/daemonapi"
	daemonv1 "github.com/ration-limiter/ration/proto/ration/daemon/v1"
)

const (
	// grace is how long after a loss calls wait for a new connection. It covers
	// a daemon that is replaced by one that is listening already.
	grace              = 250 * time.Millisecond
	firstReconnectWait = 10 * time.Millisecond
	maxReconnectWait   = 2 * time.Second
)

// link keeps a connection to the daemon, and makes calls on whichever is current.
type link struct {
	addresses []string
	secured   []grpc.DialOption
	settings  settings
	standing  credential.Standing

	state   atomic.Pointer[linkState]
	stop    context.CancelFunc
	stopped chan struct{}
}

// linkState is immutable. It has a connection, or else the reason why not.
type linkState struct {
	connection *connection
	err        error
	graceEnds  time.Time
	replaced   chan struct{}
}

func startLink(addresses []string, secured []grpc.DialOption, config settings) *link {
	ctx, stop := context.WithCancel(context.Background())
	l := &link{addresses: addresses, secured: secured, settings: config, stop: stop, stopped: make(chan struct{})}
	l.state.Store(&linkState{err: ErrUnavailable, graceEnds: time.Now().Add(grace), replaced: make(chan struct{})})
	go l.run(ctx)
	return l
}

func (l *link) close() {
	l.stop()
	<-l.stopped
}

func (l *link) publish(next linkState) {
	next.replaced = make(chan struct{})
	close(l.state.Swap(&next).replaced)
}

func (l *link) run(ctx context.Context) {
	defer close(l.stopped)
	defer l.publish(linkState{err: ration.ErrClosed})
	retries := backoff.Policy{Base: firstReconnectWait, Max: maxReconnectWait}.Start()
	for attempt, warned := 0, false; ; attempt++ {
		address := l.addresses[attempt%len(l.addresses)]
		graceEnds := l.state.Load().graceEnds
		current, err := connect(ctx, address, l.secured, l.settings.timeout)
		if err == nil {
			l.settings.log.Info("connected to the daemon", zap.String("address", address))
			l.standing.Accepted()
			l.publish(linkState{connection: current})
			since := time.Now()
			err = current.run()
			if time.Since(since) > grace {
				retries.Progress()
			}
			graceEnds, warned = time.Now().Add(grace), false
		}
		if ctx.Err() != nil {
			return
		}
		if !warned {
			l.settings.log.Warn("no connection to the daemon", zap.String("address", address), zap.Error(err))
			warned = true
		}
		l.publish(linkState{err: l.whyDown(err), graceEnds: graceEnds})
		if retries.Wait(ctx) != nil {
			return
		}
	}
}

// whyDown tells rejected credentials, which are a mistake, from an outage.
func (l *link) whyDown(err error) error {
	l.standing.Failed(err)
	if rejection := l.standing.Rejection(); rejection != nil {
		return rejection
	}
	return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
}

// await returns a connection other than lost. A patient caller waits for one
// beyond the grace.
func (l *link) await(ctx context.Context, lost *connection, patient bool) (*connection, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		state := l.state.Load()
		var graceOver <-chan time.Time
		switch {
		case state.connection != nil && state.connection != lost:
			return state.connection, nil
		case state.connection != nil, patient && errors.Is(state.err, ErrUnavailable):
		case time.Now().Before(state.graceEnds):
			graceOver = time.After(time.Until(state.graceEnds))
		default:
			return nil, state.err
		}
		select {
		case <-state.replaced:
		case <-graceOver:
		case <-ctx.Done():
		}
	}
}

func (l *link) call(ctx context.Context, call *daemonv1.Call) (*daemonv1.Answer, error) {
	got, err := l.exchange(ctx, request{call: call})
	return got.answer, err
}

// exchange sends a request on the stream. One that is lost with its connection
// is sent once more, unless counting it twice would matter: a decision that is
// charged twice errs on the safe side.
func (l *link) exchange(ctx context.Context, r request) (reply, error) {
	var lost *connection
	for {
		current, err := l.await(ctx, lost, false)
		if err != nil {
			return reply{}, err
		}
		got, err := current.exchange(ctx, r)
		switch {
		case err == nil && got.answer.GetFailure() != nil:
			return reply{}, daemonapi.FromFailure(got.answer.GetFailure())
		case err == nil:
			return got, nil
		case errors.Is(err, errNotSent):
		case !errors.Is(err, errLost), lost != nil, r.call.GetRefund() != nil, r.call.GetCharge() != nil:
			return reply{}, err
		}
		lost = current
	}
}

type waitingVerb func(daemonv1.DaemonServiceClient) (*daemonv1.Decision, error)

// wait makes a unary call, and makes it again on each new connection.
func (l *link) wait(ctx context.Context, patient bool, verb waitingVerb) (*daemonv1.Decision, error) {
	var lost *connection
	for {
		current, err := l.await(ctx, lost, patient)
		if err != nil {
			return nil, err
		}
		decision, err := verb(current.daemon)
		if err == nil {
			return decision, nil
		}
		if deadline, bounded := ctx.Deadline(); bounded && !time.Now().Before(deadline) {
			<-ctx.Done() // gRPC can notice a deadline before the context does
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if mistake := daemonapi.FromStatus(err); mistake != nil && !errors.Is(mistake, ration.ErrNotReady) {
			return nil, mistake
		}
		current.abandon(err)
		lost = current
	}
}
