package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const (
	alarmEvery = 2 * time.Second
	// Defragmenting stalls a member, so it slows down while it does not help.
	maxAlarmEvery = 5 * time.Minute
	freeTimeout   = 2 * time.Minute
)

// Maintain keeps etcd from filling up until ctx ends. Every period it compacts
// away the history from before the last, and when etcd is full it frees what
// it can. Both act on the whole of etcd. Standbys run it too, because a full
// etcd elects nobody.
func Maintain(ctx context.Context, client *clientv3.Client, period time.Duration, log *zap.Logger) {
	compaction := time.NewTicker(period)
	defer compaction.Stop()
	pause, alarmCheck := alarmEvery, time.After(0)
	var seen int64
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-compaction.C:
			seen, err = compactTo(ctx, client, seen)
		case <-alarmCheck:
			var full bool
			if full, err = freeIfFull(ctx, client, log); full {
				pause = min(2*pause, maxAlarmEvery)
			} else {
				pause = max(pause/2, alarmEvery)
			}
			alarmCheck = time.After(pause)
		}
		// The election says so when etcd does not answer.
		if err != nil && ctx.Err() == nil && !errors.Is(err, context.DeadlineExceeded) {
			log.Warn("cannot maintain etcd", zap.Error(err))
		}
	}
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
	endpoints := client.Endpoints()
	if len(endpoints) == 0 {
		endpoints = []string{"embedded"} // an in-process client dials nothing
	}
	for _, endpoint := range endpoints {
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
