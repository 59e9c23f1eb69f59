package stream_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/protocol/wire"
	rationv1 "github.com/ration-limiter/ration/proto/ration/v1"
)

const everyKind = `rules:
  - {name: a, limit: 1000/s}
  - {name: b, limit: 10/hour, strict: true}
  - {name: c, quota: 100/day}
  - {name: d, concurrency: 50, target_latency: 10ms}
  - {name: e, limit: 100/s, mode: optimistic, max_keys: 1}
  - {name: bystander, limit: 10/hour}`

// FuzzReports feeds any bytes, as two agents' reports, through the decoder into
// a ledger. It must not panic or hang, nor touch a rule that they do not name.
func FuzzReports(f *testing.F) {
	encode := func(report *rationv1.Report) []byte {
		data, err := proto.Marshal(report)
		require.NoError(f, err)
		return data
	}
	spent := []*rationv1.Charge{{Tokens: 1}}
	others := []*rationv1.Charge{
		{Tokens: 9, Age: 1e8, Source: rationv1.Source_SOURCE_OVERDRAFT},
		{Tokens: 1, Source: rationv1.Source_SOURCE_ADJUSTMENT},
		{Tokens: -2, Age: 1e7, Source: rationv1.Source_SOURCE_ADJUSTMENT},
	}
	for _, rule := range "abcde" {
		key := &rationv1.Key{Rule: []byte{byte(rule)}}
		f.Add(encode(&rationv1.Report{
			Term: 2, Opened: true,
			Records: []*rationv1.Record{{Key: key, Age: 1, State: &rationv1.State{Term: 1, Serial: 1, Level: 5, Burst: 10, Drains: 1e9, Former: 1, FormerFor: 1e9}}},
			Usages:  []*rationv1.Usage{{Key: key, Charges: spent, Demand: 5e8, Cost: 1, Level: 2, Held: &rationv1.Share{Rate: 1e6, Cap: 3}}},
		}), encode(&rationv1.Report{
			Term: 2, Grants: 1, Complete: true,
			Usages:  []*rationv1.Usage{{Key: key, Charges: others, Returned: 1, Holds: 1, HoldTime: 1e9, Pause: 1, InUse: 1}},
			Asks:    []*rationv1.Ask{{Id: 1, Patience: 1e9, Parts: []*rationv1.Part{{Key: key, Cost: 7}}}},
			Cancels: []*rationv1.Cancel{{Id: 1, Key: key}},
		}), rule%2 == 0)
	}
	set := parse(f, everyKind)
	f.Fuzz(func(t *testing.T, first, second []byte, failover bool) {
		config := ledger.Config{Term: 2, Rules: set, Shards: 2}
		if failover {
			config.Roster = []protocol.AgentID{1, 2}
		}
		wall := time.Unix(1_800_000_000, 0)
		central := ledger.New(0, wall, config)
		var links [2]*session.Link
		for i := range links {
			var err error
			links[i], err = central.Join(0, protocol.Hello{ID: protocol.AgentID(i + 1)}, func() {})
			require.NoError(t, err)
		}
		central.RosterStored([]protocol.AgentID{1, 2})
		var now time.Duration
		for step, data := range [][]byte{first, first, second, second, first, second, nil} {
			var report protocol.Report
			if wire.DecodeReport(data, &report) == nil {
				report.Seq += uint64(step + 1)
				_ = central.Report(now, links[step%2], &report) // refusing nonsense is right
			}
			now += 10 * time.Millisecond << (2 * step)
			central.Tick(now, wall.Add(now))
			require.NoError(t, central.Audit())
			links[step%2].Drain(now)
		}
		if !bytes.Contains(slices.Concat(first, second), []byte("bystander")) {
			key, _ := central.Explain(now, protocol.Key{Rule: "bystander"})
			require.EqualValues(t, 10, key.Level)
		}
	})
}
