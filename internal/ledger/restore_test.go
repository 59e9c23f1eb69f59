package ledger_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

func TestRefilledRecordsDoNotCrowdOutLiveOnes(t *testing.T) {
	set, err := rules.Parse([]byte("rules: [{name: r, limit: 100/day, max_keys: 10}]"))
	require.NoError(t, err)
	const now = time.Hour
	ledger := ledger.New(now, time.Now(), ledger.Config{Term: 2, Rules: set})
	restore := func(name string, age time.Duration) protocol.Key {
		key := protocol.Key{Rule: "r", Name: name}
		ledger.Restore(now, protocol.Record{Key: key, State: protocol.State{Term: 1, Serial: 1, Snapshot: tokens.Snapshot{Burst: 100}}, Age: age})
		return key
	}
	for i := range 10 {
		restore("old"+strconv.Itoa(i), 48*time.Hour)
	}
	status, _ := ledger.Explain(now, restore("live", time.Second))
	require.False(t, status.Hashed)
	require.Zero(t, status.Level)

	ledger.Tick(now+time.Second, time.Now())
	require.EqualValues(t, 1, ledger.Rules()[0].Keys)
}
