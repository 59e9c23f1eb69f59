package checkpoint

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ration-limiter/ration/internal/testkit/etcdtest"
)

func TestAFillingEtcdIsWarnedOfWhileItStillTakesWrites(t *testing.T) {
	t.Parallel()
	const quota = 8 << 20
	// The size in use leaves out a batch that etcd has yet to write.
	unbatched := func(cfg *embed.Config) { cfg.BackendBatchLimit = 1 }
	client := etcdtest.Start(t, etcdtest.WithQuota(quota), unbatched).Client()
	core, logged := observer.New(zap.WarnLevel)
	var space Space
	for logged.Len() == 0 {
		_, err := client.Put(t.Context(), "key", strings.Repeat("x", 100<<10))
		require.NoError(t, err, "etcd filled up without a warning")
		space.measure(t.Context(), client, zap.New(core))
	}
	require.EqualValues(t, quota, space.QuotaBytes.Load())
	require.InDelta(t, quota/2, space.UsedBytes.Load(), quota/10)
	require.Contains(t, logged.All()[0].Message, "--auto-compaction-retention")
}

func TestEachStepTowardsAFullEtcdIsLoggedOnce(t *testing.T) {
	core, logged := observer.New(zap.WarnLevel)
	var space Space
	for _, used := range []int64{10, 49, 50, 55, 48, 52, 61, 95, 70, 20, 51} {
		space.record(used, 100, zap.New(core))
	}
	var percents []int64
	for _, entry := range logged.All() {
		percents = append(percents, entry.ContextMap()["percent"].(int64))
	}
	require.Equal(t, []int64{50, 61, 95, 51}, percents)
}
