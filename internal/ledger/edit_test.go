package ledger_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

func TestRestoringABurstThatWasLoweredWithoutALeaderMintsNothing(t *testing.T) {
	const now = time.Minute
	withBurst := func(burst string) *rules.Set {
		set, err := rules.Parse([]byte("rules: [{name: api, limit: 300/s, burst: " + burst + "}]"))
		require.NoError(t, err)
		return set
	}
	key, roster := protocol.Key{Rule: "api"}, []protocol.AgentID{1}
	ledger := ledger.New(now, time.Now(), ledger.Config{Term: 2, Rules: withBurst("60"), Roster: roster})
	link, err := ledger.Join(now, protocol.Hello{ID: 1}, func() {})
	require.NoError(t, err)

	// For three seconds the agent has spent all of its old share, which leaves 40 of the old burst.
	require.NoError(t, ledger.Report(now, link, &protocol.Report{
		Seq: 1, Term: 1, Clock: now, Opened: true,
		Records: []protocol.Record{{Key: key, State: protocol.State{Term: 1, Serial: 1, Snapshot: tokens.Snapshot{Level: 150, Burst: 150}}, Age: 3 * time.Second}},
		Usages:  []protocol.Usage{{Key: key, Charges: []protocol.Charge{{Tokens: 1010}}, Held: allocator.Share{Rate: 300 * tokens.PerSecond, Cap: 110}}},
	}))
	ledger.SetRules(now, withBurst("150"))

	status, _ := ledger.Explain(now, key)
	require.LessOrEqual(t, status.Level, int64(40))
}
