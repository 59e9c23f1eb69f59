package election

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// Watchdog blocks until the process at address seems gone, and returns true,
// or until ctx ends. A standby then deposes that leader without waiting for
// its lease. A false alarm is safe: see [Term.Usurped].
type Watchdog func(ctx context.Context, address string) bool

// WatchTCP is a Watchdog that holds an idle connection to the leader. When a
// process dies its kernel closes that connection and refuses the next. An
// address that never accepted is not taken for dead, lest a firewall make
// replicas depose each other forever.
func WatchTCP(ctx context.Context, address string) bool {
	dialer := net.Dialer{Timeout: callTimeout}
	retries := newRetries()
	reached := false
	for ctx.Err() == nil {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if reached && errors.Is(err, syscall.ECONNREFUSED) {
			return true
		}
		if err == nil {
			reached = true
			if holdOpen(ctx, conn) > relistEvery {
				retries.Progress()
			}
		}
		pause(ctx, retries)
	}
	return false
}

// holdOpen returns how long conn lasted.
func holdOpen(ctx context.Context, conn net.Conn) time.Duration {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	opened := time.Now()
	_, _ = io.Copy(io.Discard, conn) // any end is a reason to dial again
	return time.Since(opened)
}

// sentry keeps a watchdog on whoever leads.
type sentry struct {
	election *Election
	watchdog Watchdog
	leader   Candidate
	stop     func()
}

func (s *sentry) watch(ctx context.Context, leader Candidate) {
	if s.watchdog == nil || leader == s.leader {
		return
	}
	s.dismiss()
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	s.leader, s.stop = leader, func() { cancel(); <-done }
	go func() {
		defer close(done)
		if !s.watchdog(ctx, leader.Address) {
			return
		}
		s.election.log.Info("the leader seems gone; deposing it", zap.String("leader", leader.Address))
		if err := s.election.depose(ctx, leader); err != nil && ctx.Err() == nil {
			s.election.log.Warn("waiting for the leader's lease instead", zap.Error(err))
		}
	}()
}

func (s *sentry) dismiss() {
	if s.stop != nil {
		s.stop()
	}
}

// depose deletes the leader's key and, in the same transaction, leaves a
// marker that outlives whatever trust the leader still has.
func (e *Election) depose(ctx context.Context, leader Candidate) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The lease starts before the deletion, by up to callTimeout.
	lease, err := e.client.Grant(ctx, int64((TTL+callTimeout)/time.Second))
	if err != nil {
		return fmt.Errorf("depose the leader: %w", err)
	}
	_, err = e.client.Txn(ctx).
		If(clientv3.Compare(clientv3.CreateRevision(leader.key), "=", leader.Term)).
		Then(clientv3.OpPut(e.deposed, strconv.Itoa(format), clientv3.WithLease(lease.ID)), clientv3.OpDelete(leader.key)).
		Commit()
	if err != nil {
		return fmt.Errorf("depose the leader: %w", err)
	}
	return nil
}
