// Package checkpoint keeps what must outlive a leader in etcd: the roster, and
// checkpoints of slow keys. Every read and write is fenced by the term.
//
// Under its prefix it keeps "roster", "absent", "clock" and a log of segments under
// "usage/". Each value starts with a format version.
package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/ration-limiter/ration/backoff"
	"github.com/ration-limiter/ration/internal/ledger"
)

const (
	format = 1
	// callTimeout bounds every call, since etcd's client waits forever.
	callTimeout            = 3 * time.Second
	minBackoff, maxBackoff = 20 * time.Millisecond, time.Second
)

// ErrFormat means that etcd holds data that this version must not touch.
var ErrFormat = errors.New("stored in a format that this version does not know")

// Fence applies operations only while its holder leads, as an *election.Term does.
type Fence interface {
	Commit(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error)
}

// Counters count the work of the stores of one term after another.
type Counters struct {
	// Records and Bytes have been written to checkpoints.
	Records, Bytes atomic.Int64
	// Failures are calls to etcd that had to be repeated.
	Failures atomic.Int64
	// StoredBytes is the size of the log.
	StoredBytes atomic.Int64
	// Saved is when the last complete round began, in Unix nanoseconds.
	Saved atomic.Int64
}

// Config describes one term's storage.
type Config struct {
	Fence  Fence
	Prefix string
	// Host names this machine, whose wall clock may vouch for time without a
	// leader. It may be empty.
	Host     string
	Counters *Counters
	Log      *zap.Logger
}

// Store is one term's storage. Its user calls Open, Restore and Keep in turn.
type Store struct {
	Config
	clock  fleetClock
	roster roster
	usage  usageLog

	rosterJob, usageJob job
}

// Open reads the roster and the clock. Like every method, it outlasts trouble
// with etcd, so ctx must end with the term.
func Open(ctx context.Context, config Config) (*Store, error) {
	s := &Store{Config: config, rosterJob: newJob(), usageJob: newJob()}
	response, err := s.commit(ctx, clientv3.OpGet(s.rosterKey()), clientv3.OpGet(s.clockKey()), clientv3.OpGet(s.absentKey()))
	if err != nil {
		return nil, err
	}
	if err := s.roster.decode(value(response, 0)); err != nil {
		return nil, fmt.Errorf("%s: %w", s.rosterKey(), err)
	}
	if s.clock, err = continueClock(value(response, 1), s.Host, time.Now()); err != nil {
		return nil, fmt.Errorf("%s: %w", s.clockKey(), err)
	}
	s.roster.absent, s.roster.budget = value(response, 2), rate.NewLimiter(absentBudget, absentBudget)
	return s, nil
}

func (s *Store) rosterKey() string   { return s.Prefix + "/roster" }
func (s *Store) absentKey() string   { return s.Prefix + "/absent" }
func (s *Store) clockKey() string    { return s.Prefix + "/clock" }
func (s *Store) usagePrefix() string { return s.Prefix + "/usage/" }

// value returns what the i'th operation read, or nil.
func value(response *clientv3.TxnResponse, i int) []byte {
	if kvs := response.Responses[i].GetResponseRange().Kvs; len(kvs) > 0 {
		return kvs[0].Value
	}
	return nil
}

// Keep stores the ledger's roster and checkpoints until ctx ends. now reads
// the ledger's clock.
func (s *Store) Keep(ctx context.Context, ledger *ledger.Ledger, now func() time.Duration) {
	var running sync.WaitGroup
	// Apart, so that a joining agent never waits behind a large checkpoint.
	running.Go(func() { s.rosterJob.run(ctx, rosterGap, func() error { return s.saveRoster(ctx, ledger, now()) }) })
	running.Go(func() { s.usageJob.run(ctx, checkpointGap, func() error { return s.saveUsage(ctx, ledger, now) }) })
	running.Wait()
}

// Wanted asks for a write soon. It does not block, and suits ledger.Config.OnStore.
func (s *Store) Wanted() {
	s.rosterJob.wanted.Send()
	s.usageJob.wanted.Send()
}

// Flush waits until Keep has stored all that the ledger knew at the call.
func (s *Store) Flush(ctx context.Context) error {
	if err := s.usageJob.await(ctx); err != nil {
		return err
	}
	return s.rosterJob.await(ctx)
}

// commit repeats ops, which must be idempotent, until they succeed or ctx ends.
func (s *Store) commit(ctx context.Context, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	retries := backoff.Policy{Base: minBackoff, Max: maxBackoff}.Start()
	for first := true; ; first = false {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		response, err := s.Fence.Commit(call, ops...)
		cancel()
		if err == nil {
			return response, nil
		}
		if retries.Wait(ctx) != nil {
			<-ctx.Done() // Wait gives up ahead of a deadline.
			return nil, ctx.Err()
		}
		s.Counters.Failures.Add(1)
		if first {
			s.Log.Warn("cannot use etcd; trying again", zap.Error(err))
		}
	}
}
