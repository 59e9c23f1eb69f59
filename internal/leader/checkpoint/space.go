package checkpoint

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const (
	// spaceEvery is far less than the four minutes in which checkpoints, at their
	// whole budget, would fill the second half of the default quota.
	spaceEvery = 10 * time.Second
	// The log warns from half of etcd's quota, and again at each further step.
	firstWarningPercent, warningStepPercent = 50, 10
	// defaultQuota is etcd's. Before version 3.6 it does not tell its quota.
	defaultQuota = 2 << 30
)

// Space follows how full etcd is. It only reads, so it suits a shared etcd.
type Space struct {
	// UsedBytes and QuotaBytes are zero until etcd has answered.
	UsedBytes, QuotaBytes atomic.Int64
	// warned is the highest step that the log has named since etcd had room.
	warned int64
}

// Watch keeps the figures current until ctx ends, and warns as etcd fills.
func (s *Space) Watch(ctx context.Context, client *clientv3.Client, log *zap.Logger) {
	ticker := time.NewTicker(spaceEvery)
	defer ticker.Stop()
	for {
		s.measure(ctx, client, log)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// measure asks the first member that answers, since all hold the same. The
// election says so when none does.
func (s *Space) measure(ctx context.Context, client *clientv3.Client, log *zap.Logger) {
	for _, endpoint := range members(client) {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		status, err := client.Status(call, endpoint)
		cancel()
		if err == nil {
			// The file may be larger, but it grows only once all of it is in use.
			s.record(status.DbSizeInUse, cmp.Or(status.DbSizeQuota, defaultQuota), log)
			return
		}
	}
}

func (s *Space) record(used, quota int64, log *zap.Logger) {
	s.UsedBytes.Store(used)
	s.QuotaBytes.Store(quota)
	if quota < 0 {
		return // The operator has turned the quota off.
	}
	percent := 100 * used / quota
	step := percent - percent%warningStepPercent
	switch {
	case step >= firstWarningPercent && step > s.warned:
		s.warned = step
		log.Warn("etcd is filling up, and once it is full no leader can be elected. Unless something compacts its history, "+
			"run it with --auto-compaction-retention, or give the leaders --etcd-compaction if no other program needs that history. "+
			"Otherwise raise its --quota-backend-bytes",
			zap.Int64("percent", percent), zap.Int64("used_bytes", used), zap.Int64("quota_bytes", quota))
	case step < firstWarningPercent-warningStepPercent:
		s.warned = 0
	}
}
