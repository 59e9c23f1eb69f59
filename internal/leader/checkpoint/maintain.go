package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/ration-limiter/ration/backoff"
)

const (
	alarmEvery = 2 * time.Second
	// Defragmenting stalls a member, so it slows down while it does not help.
	maxFreeGap  = 5 * time.Minute
	freeTimeout = 2 * time.Minute
)

// Maintain keeps etcd from filling up until ctx ends. Every period it compacts
// away the history from before the last, and when etcd is full it frees what
// it can. Both act on the whole of etcd. Standbys run it too, because a full
// etcd elects nobody.
func Maintain(ctx context.Context, client *clientv3.Client, period time.Duration, log *zap.Logger) {
	var running sync.WaitGroup
	running.Go(func() { compactEvery(ctx, client, period, log) })
	running.Go(func() { freeWhenFull(ctx, client, log) })
	running.Wait()
}

func compactEvery(ctx context.Context, client *clientv3.Client, period time.Duration, log *zap.Logger) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	var seen int64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		var err error
		seen, err = compactTo(ctx, client, seen)
		logFailure(ctx, err, log)
	}
}

func freeWhenFull(ctx context.Context, client *clientv3.Client, log *zap.Logger) {
	ticker := time.NewTicker(alarmEvery)
	defer ticker.Stop()
	policy := backoff.Policy{Base: alarmEvery, Max: maxFreeGap}
	retries, freed := policy.Start(), time.Now()
	for {
		full, err := freeIfFull(ctx, client, log)
		logFailure(ctx, err, log)
		if full {
			if time.Since(freed) > 2*maxFreeGap {
				retries = policy.Start() // The last time it helped.
			}
			freed = time.Now()
			_ = retries.WaitAtLeast(ctx, alarmEvery) // It fails only when ctx is ending.
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func logFailure(ctx context.Context, err error, log *zap.Logger) {
	// The election says so when etcd does not answer.
	if err != nil && ctx.Err() == nil && !errors.Is(err, context.DeadlineExceeded) {
		log.Warn("cannot maintain etcd", zap.Error(err))
	}
}

// members returns an endpoint for each member of etcd that the client knows.
func members(client *clientv3.Client) []string {
	if endpoints := client.Endpoints(); len(endpoints) > 0 {
		return endpoints
	}
	return []string{"embedded"} // An in-process client dials nothing.
}

// compactTo drops the history before revision, and returns the current one.
func compactTo(ctx context.Context, client *clientv3.Client, revision int64, options ...clientv3.CompactOption) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, freeTimeout)
	defer cancel()
	current, err := client.Txn(ctx).Commit()
	if err != nil {
		return 0, err
	}
	if revision = min(revision, current.Header.Revision); revision > 0 {
		if _, err := client.Compact(ctx, revision, options...); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return 0, fmt.Errorf("compact: %w", err)
		}
	}
	return current.Header.Revision, nil
}

func freeIfFull(ctx context.Context, client *clientv3.Client, log *zap.Logger) (full bool, err error) {
	list, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	listed, err := client.AlarmList(list)
	if err != nil {
		return false, err
	}
	alarms := slices.DeleteFunc(listed.Alarms, func(a *etcdserverpb.AlarmMember) bool { return a.Alarm != etcdserverpb.AlarmType_NOSPACE })
	if len(alarms) == 0 {
		return false, nil
	}
	log.Warn("etcd is full; compacting and defragmenting it")
	ctx, cancel = context.WithTimeout(ctx, freeTimeout)
	defer cancel()
	if _, err := compactTo(ctx, client, listed.Header.Revision, clientv3.WithCompactPhysical()); err != nil {
		return true, err
	}
	for _, endpoint := range members(client) {
		if _, failure := client.Defragment(ctx, endpoint); failure != nil {
			err = errors.Join(err, fmt.Errorf("defragment %s: %w", endpoint, failure))
		}
	}
	for _, alarm := range alarms {
		_, failure := client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm))
		err = errors.Join(err, failure)
	}
	return true, err
}
