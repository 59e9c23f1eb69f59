package ledger_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// BenchmarkAsks has an agent on each core ask for the same million keys, with no
// network. Compare -cpu 1,2,… to see how the ledger gains from cores.
func BenchmarkAsks(b *testing.B) {
	const keyCount, batch, stride = 1_000_000, 100, 7919
	set, err := rules.Parse([]byte("rules: [{name: api, limit: 1000000/day}]"))
	require.NoError(b, err)
	ledger := ledger.New(0, time.Now(), ledger.Config{Term: 1, Rules: set})
	parts := make([]protocol.Part, keyCount)
	for i := range parts {
		parts[i] = protocol.Part{Key: protocol.Key{Rule: "api", Name: strconv.Itoa(i * stride % keyCount)}, Cost: 1}
		ledger.Reset(0, protocol.Key{Rule: "api", Name: strconv.Itoa(i)})
	}
	var agents, cursor atomic.Int64
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		id := protocol.AgentID(agents.Add(1))
		link, err := ledger.Join(0, protocol.Hello{ID: id}, func() {})
		if !assert.NoError(b, err) {
			return
		}
		link.SetSeats([]protocol.Seat{{Count: 1}})
		report := protocol.Report{Term: 1, Opened: true, Asks: make([]protocol.Ask, batch)}
		for ; pb.Next(); report.Opened = false {
			from := int(cursor.Add(batch) % keyCount)
			for i := range report.Asks {
				report.Asks[i].Parts = parts[from+i:][:1]
			}
			report.Seq++
			assert.NoError(b, ledger.Report(0, link, &report))
			update, _ := link.Drain(0)
			assert.Len(b, update.Answers, batch)
		}
	})
	b.ReportMetric(float64(b.N*batch)/b.Elapsed().Seconds(), "asks/s")
}
