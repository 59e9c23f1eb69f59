package election

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// Campaign stands as self until it leads, and returns its term, which the
// caller must Resign even after losing it. It outlasts any trouble with etcd,
// so its only error is that of ctx. The term does not end with ctx.
//
// While it waits, watchdog (which may be nil) watches whoever leads.
func (e *Election) Campaign(ctx context.Context, self Candidate, watchdog Watchdog) (*Term, error) {
	value, err := json.Marshal(storedCandidate{format, self})
	if err != nil {
		return nil, err
	}
	retries := newRetries()
	for {
		term, err := e.attempt(ctx, string(value), watchdog)
		if err == nil {
			return term, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		e.log.Warn("campaigning again", zap.Error(err))
		pause(ctx, retries)
	}
}

// attempt campaigns on one fresh lease, which it revokes unless it wins.
func (e *Election) attempt(ctx context.Context, value string, watchdog Watchdog) (*Term, error) {
	term, err := e.enter(ctx, value)
	if err != nil {
		return nil, err
	}
	if err := e.awaitTurn(ctx, term, watchdog); err != nil {
		_ = term.Resign() // the lease expires by itself otherwise
		return nil, err
	}
	term.lead()
	return term, nil
}

// enter joins the queue of candidates.
func (e *Election) enter(ctx context.Context, value string) (*Term, error) {
	ctx, cancel := context.WithTimeout(ctx, TTL)
	defer cancel()
	sent := time.Now()
	lease, err := e.client.Grant(ctx, int64(TTL/time.Second))
	if err != nil {
		return nil, fmt.Errorf("get a lease from etcd: %w", err)
	}
	key := fmt.Sprintf("%s%x", e.candidates, lease.ID)
	put, err := e.client.Put(ctx, key, value, clientv3.WithLease(lease.ID))
	if err != nil {
		_ = e.revoke(lease.ID) // the lease expires by itself otherwise
		return nil, fmt.Errorf("stand as a candidate: %w", err)
	}
	return newTerm(e, lease.ID, key, put.Header.Revision, sent), nil
}

// awaitTurn returns nil once a linearizable read has shown term's key first.
func (e *Election) awaitTurn(ctx context.Context, term *Term, watchdog Watchdog) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term.alive, cancel)()
	guard := sentry{election: e, watchdog: watchdog}
	defer guard.dismiss()

	outcome := ErrLost
	e.follow(ctx, func(found listing, err error) bool {
		if err != nil {
			return true
		}
		place := slices.IndexFunc(found.view, term.is)
		if place > 0 {
			guard.watch(ctx, found.view[0])
			return true
		}
		if place == 0 {
			term.usurped, outcome = found.deposed, nil
		}
		return false
	})
	return outcome
}

// Clear removes every candidate. It is for a process that knows no other can
// be using this etcd, so that its own earlier run does not hold it up.
func (e *Election) Clear(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*callTimeout)
	defer cancel()
	if _, err := e.client.Delete(ctx, e.candidates, clientv3.WithPrefix()); err != nil {
		return fmt.Errorf("clear the election: %w", err)
	}
	return nil
}

// revoke has a deadline of its own because its caller's context has often ended.
func (e *Election) revoke(lease clientv3.LeaseID) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	_, err := e.client.Revoke(ctx, lease)
	return err
}
