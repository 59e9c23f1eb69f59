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

func TestSettingOneOverrideVisitsOneKey(t *testing.T) {
	const vip = "{key: vip, limit: 30/day}"
	m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, limit: 10/day}"), Shards: 2})
	m.askEach("r", 1, func(int) string { return "vip" }, 4)
	m.askEach("r", 100, tenant, 1)

	var other int
	for i := 0; m.ShardOf(tenant(i)) == m.ShardOf("vip"); i++ {
		other = i + 1
	}
	// An edit that visited other keys would wait for this lock for ever.
	m.WhileLocked(tenant(other), func() { m.edit("{name: r, limit: 10/day, overrides: [" + vip + "]}") })
	require.EqualValues(t, 26, m.explain("r", "vip").Level)
	require.EqualValues(t, 9, m.explain("r", tenant(other)).Level)

	m.edit("{name: r, limit: 10/day, overrides: [{key: '0*', limit: 20/day}]}")
	require.EqualValues(t, 6, m.explain("r", "vip").Level)
	require.EqualValues(t, 19, m.explain("r", tenant(other)).Level)
}
