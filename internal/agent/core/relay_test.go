package core_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/protocol"
)

func TestADaemonKeepsBoundedUsageOfKeysBeyondTheCap(t *testing.T) {
	const flood = 100_000
	now := start
	c := opened(t, "10/s, mode: optimistic, max_keys: 1", &now)
	relay := c.Relay(4)
	link, err := relay.Join(now, protocol.Hello{ID: 8}, func() {})
	require.NoError(t, err)

	// The leader takes no reports meanwhile.
	for key, seq := 0, uint64(1); key < flood; seq++ {
		report := protocol.Report{Seq: seq, Opened: seq == 1}
		for ; len(report.Usages) < protocol.MaxItems; key++ {
			report.Usages = append(report.Usages, protocol.Usage{
				Key:     protocol.Key{Rule: "api", Name: strconv.Itoa(key)},
				Charges: []protocol.Charge{{Tokens: 1, Source: protocol.Overdraft}},
			})
		}
		require.NoError(t, relay.Report(now, link, &report))
		link.Drain(now)
	}

	used, size := c.KeyMemory()
	require.InEpsilon(t, size/16, used, 0.01)

	c.Tick(now)
	kept := 0
	for report, ok := c.NextReport(now); ok; report, ok = c.NextReport(now) {
		kept += len(report.Usages)
		require.NoError(t, c.Apply(now, &protocol.Update{Term: 1, Interval: time.Second, Acked: report.Seq}))
	}
	require.Greater(t, kept, flood/5)
	require.LessOrEqual(t, kept, 1<<16)
	used, _ = c.KeyMemory()
	require.Less(t, used, int64(1000))
}
