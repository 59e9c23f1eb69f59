package ledger_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/testkit/draw"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// peer is one stream to a ledger.
type peer struct {
	ledger   *ledger.Ledger
	link     *session.Link
	sequence uint64
}

func (p *peer) join(t *rapid.T, now time.Duration, id protocol.AgentID) {
	var err error
	p.link, err = p.ledger.Join(now, protocol.Hello{ID: id}, func() {})
	require.NoError(t, err)
	p.ledger.RosterStored([]protocol.AgentID{1, 2})
	require.NoError(t, p.send(now, &protocol.Report{Term: 2, Opened: true}))
}

func (p *peer) send(now time.Duration, report *protocol.Report) error {
	p.sequence++
	report.Seq = p.sequence
	return p.ledger.Report(now, p.link, report)
}

func (p *peer) ask(t *rapid.T, now time.Duration, key protocol.Key) protocol.Verdict {
	require.NoError(t, p.send(now, &protocol.Report{Term: 2, Clock: now, Asks: []protocol.Ask{{ID: p.sequence, Parts: []protocol.Part{{Key: key, Cost: 1}}}}}))
	update, _ := p.link.Drain(now)
	require.Len(t, update.Answers, 1)
	return update.Answers[0].Verdict
}

// drawNonsense returns a report that no honest agent would send.
func drawNonsense(t *rapid.T, keys *rapid.Generator[protocol.Key]) *protocol.Report {
	numbers := rapid.OneOf(rapid.Just[int64](0), draw.UpTo(0, rules.MaxTokens))
	if rapid.IntRange(0, 4).Draw(t, "out of range") == 4 {
		numbers = rapid.SampledFrom([]int64{0, -1, math.MinInt64, math.MaxInt64, tokens.MaxCount})
	}
	n := func() int64 { return numbers.Draw(t, "n") }
	d := func() time.Duration { return time.Duration(n()) }
	flag := func() bool { return rapid.Bool().Draw(t, "flag") }
	report := &protocol.Report{Term: n() % 3, Sent: d(), Clock: d(), Grants: uint64(n()), Replay: flag(), Opened: flag(), Complete: flag(), Lag: d(), Delay: d()}
	switch key := keys.Draw(t, "key"); rapid.IntRange(0, 3).Draw(t, "kind") {
	case 0:
		report.Asks = []protocol.Ask{{ID: uint64(n()), Patience: d(), Parts: []protocol.Part{{Key: key, Cost: n()}}}}
		report.Cancels = []protocol.Cancel{{ID: uint64(n()), Key: key}}
	case 1:
		burst := n()
		report.Records = []protocol.Record{{Key: key, Age: d(), Hashed: flag(), State: protocol.State{
			Term: n() % 4, Serial: uint64(n()), Snapshot: tokens.Snapshot{
				Burst: burst, Level: burst - n(), TurnsAt: n(), Drains: d(), Former: n(), FormerFor: d(), FormerSteady: flag(),
			},
		}}}
	default:
		report.Usages = []protocol.Usage{{
			Key: key, Charges: []protocol.Charge{
				{Tokens: n(), Age: d()}, {Tokens: n(), Age: d(), Source: protocol.Overdraft},
				{Tokens: n(), Age: d(), Source: protocol.Adjustment}, {Tokens: -n(), Age: d(), Source: protocol.Adjustment},
			},
			InUse: n(), Refused: n(), Holds: n(), HoldTime: d(),
			Held: allocator.Share{Rate: n(), Cap: n()}, Level: n(), Returned: n(), Demand: n(), Cost: n(),
		}}
	}
	return report
}

func TestNonsenseHurtsNoOtherAgentOrKey(t *testing.T) {
	set, err := rules.Parse([]byte(`rules: [{name: slow, limit: 40/day}, {name: fast, limit: 1000/s}, {name: quota, quota: 100/day},
		{name: strict, limit: 100/min, strict: true}, {name: permits, concurrency: 5, target_latency: 1s}, {name: free, limit: unlimited},
		{name: hopeful, limit: 100/s, mode: optimistic}]`))
	require.NoError(t, err)
	keys := rapid.Map(rapid.SampledFrom([]string{"slow", "fast", "quota", "strict", "permits", "free", "hopeful", "missing"}),
		func(rule string) protocol.Key { return protocol.Key{Rule: rule, Name: "theirs"} })
	rapid.Check(t, func(t *rapid.T) {
		now, epoch := time.Hour, time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
		ledger := ledger.New(now, epoch.Add(now), ledger.Config{Term: 2, Rules: set, Shards: 1})
		honest, broken := &peer{ledger: ledger}, &peer{ledger: ledger}
		honest.join(t, now, 1)
		broken.join(t, now, 2)
		for i := range 50 {
			if rapid.IntRange(0, 9).Draw(t, "repeat") == 9 {
				broken.sequence--
			}
			if broken.send(now, drawNonsense(t, keys)) != nil {
				broken.join(t, now, 2)
			}
			now += protocol.DefaultInterval
			ledger.Tick(now, epoch.Add(now))
			require.NoError(t, ledger.Audit())
			require.Equal(t, i < 40, honest.ask(t, now, protocol.Key{Rule: "slow", Name: "mine"}) == protocol.Admitted, "ask %d", i)
			status, _ := ledger.Explain(now, keys.Draw(t, "inspected"))
			require.LessOrEqual(t, max(status.Level, status.Reserve), status.Limit.Burst, "%+v", status)
		}

		now += 2 * protocol.Lease
		ledger.Tick(now, epoch.Add(now))
		honest.join(t, now, 1)
		require.Equal(t, protocol.Admitted, honest.ask(t, now, protocol.Key{Rule: "permits", Name: "theirs"}), "its permits outlived its lease")
	})
}
