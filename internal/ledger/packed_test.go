package ledger_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
)

// twins gives the same input to a ledger that packs all it can, and to one that packs nothing.
type twins struct {
	t             *rapid.T
	packed, whole *term
}

func (w *twins) both(f func(*term)) {
	f(w.packed)
	f(w.whole)
}

func same[T any](w *twins, f func(*term) T) { require.Equal(w.t, f(w.whole), f(w.packed)) }

func (w *twins) begin(roster []protocol.AgentID) {
	w.both(func(m *term) { m.config.Roster = roster })
	w.packed.begin(nil)
	w.whole.begin((*ledger.Ledger).NeverPack)
	w.both((*term).join)
}

// send compares the answers, but for their serials, which also count checkpoints.
func (w *twins) send(report func() protocol.Report) {
	same(w, func(m *term) []protocol.Answer {
		answers := m.send(report()).Answers
		for _, answer := range answers {
			for i := range answer.States {
				answer.States[i].Serial = 0
			}
		}
		return answers
	})
}

// checkpoint compares the keys' last records.
func (w *twins) checkpoint() {
	same(w, func(m *term) map[protocol.Key]protocol.State {
		states := map[protocol.Key]protocol.State{}
		for _, record := range m.checkpoint() {
			record.State.Serial = 0
			states[record.Key] = record.State
		}
		return states
	})
}

func (w *twins) compare(keys []protocol.Key) {
	w.both(func(m *term) { require.NoError(w.t, m.Audit()) })
	same(w, func(m *term) []ledger.RuleStatus { return m.Rules() })
	for _, key := range keys {
		same(w, func(m *term) ledger.KeyStatus { return m.explain(key.Rule, key.Name) })
	}
	same(w, func(m *term) ledger.Ranking {
		ranking := m.Survey(m.now, 100, func(string) bool { return true })
		for _, list := range [][]ledger.KeyStatus{ranking.Busiest, ranking.MostRefused} {
			slices.SortFunc(list, func(a, b ledger.KeyStatus) int {
				return a.Key.Compare(b.Key)
			})
		}
		return ranking
	})
}

func TestPackingChangesNoAnswer(t *testing.T) {
	limits := rapid.SampledFrom([]string{
		"limit: 10/day", "limit: 30/min", "limit: 4/min", "limit: 10/s", "quota: 20/day", "quota: 6/hour",
		"limit: 10/min, strict: true", "limit: unlimited", "limit: 30/min, mode: optimistic",
		"limit: 10/day, max_keys: 2", "limit: 10/day, overrides: [{key: a, limit: 3/hour}, {key: 'long*', limit: 50/day}]",
	})
	var keys []protocol.Key
	for _, name := range []string{"", "a", "b", "longer than what an account holds within itself"} {
		keys = append(keys, protocol.Key{Rule: "r", Name: name}, protocol.Key{Rule: "s", Name: name})
	}
	spans := rapid.SampledFrom([]time.Duration{time.Millisecond, 300 * time.Millisecond, 2 * time.Second, 7 * time.Second, time.Minute, 5 * time.Hour})
	packedSome := false
	rapid.Check(t, func(t *rapid.T) {
		drawRules := func() string {
			return fmt.Sprintf("{name: r, %s}, {name: s, %s}", limits.Draw(t, "r"), limits.Draw(t, "s"))
		}
		key := func() protocol.Key { return rapid.SampledFrom(keys).Draw(t, "key") }
		part := func() protocol.Part { return protocol.Part{Key: key(), Cost: rapid.Int64Range(0, 7).Draw(t, "cost")} }
		config := ledger.Config{Rules: parse(t, drawRules()), Shards: 2}
		w := &twins{t, &term{t: t, config: config, now: time.Hour}, &term{t: t, config: config, now: time.Hour}}
		w.begin(nil)
		ask := func(parts ...protocol.Part) {
			w.send(func() protocol.Report { return protocol.Report{Asks: []protocol.Ask{{Parts: parts}}} })
		}
		use := func(usage protocol.Usage) {
			w.send(func() protocol.Report { return protocol.Report{Usages: []protocol.Usage{usage}} })
		}
		charge := func(sign int64, source protocol.Source) {
			amount, age := rapid.Int64Range(1, 15).Draw(t, "tokens"), spans.Draw(t, "age")
			use(protocol.Usage{Key: key(), Charges: []protocol.Charge{{Tokens: sign * amount, Age: min(age, time.Minute), Source: source}}})
		}
		t.Repeat(map[string]func(*rapid.T){
			"ask":        func(*rapid.T) { ask(part()) },
			"ask twice":  func(*rapid.T) { ask(part()); ask(part()) },
			"ask all":    func(*rapid.T) { ask(part(), part(), part()) },
			"overdraft":  func(*rapid.T) { charge(1, protocol.Overdraft) },
			"charge":     func(*rapid.T) { charge(1, protocol.Adjustment) },
			"refund":     func(*rapid.T) { charge(-1, protocol.Adjustment) },
			"pause":      func(*rapid.T) { use(protocol.Usage{Key: key(), Pause: spans.Draw(t, "pause")}) },
			"demand":     func(*rapid.T) { use(protocol.Usage{Key: key(), Demand: 1000}) },
			"checkpoint": func(*rapid.T) { w.checkpoint() },
			"reset": func(*rapid.T) {
				key := key()
				w.both(func(m *term) { m.Reset(m.now, key) })
			},
			"edit": func(*rapid.T) {
				list := drawRules()
				w.both(func(m *term) { m.edit(list) })
			},
			"resave": func(*rapid.T) {
				w.both(func(m *term) { m.Resave(m.now, 0, 1) })
				w.checkpoint()
			},
			"fail over": func(*rapid.T) {
				w.checkpoint()
				w.begin(rapid.SampledFrom([][]protocol.AgentID{nil, {1}, {1, 2}}).Draw(t, "roster"))
			},
			"pass": func(*rapid.T) {
				span := spans.Draw(t, "span")
				w.checkpoint()
				w.both(func(m *term) { m.pass(span) })
				w.checkpoint()
				w.both(func(m *term) { m.DropIdleNow(m.now) })
			},
			"": func(*rapid.T) {
				w.compare(keys)
				require.Zero(t, w.whole.Packed())
				packedSome = packedSome || w.packed.Packed() > 0
			},
		})
	})
	require.True(t, packedSome)
}

func heapBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func tenant(i int) string { return fmt.Sprintf("%012d", i) }

func TestAnIdleKeyTakesFewBytesOnALeaderAndItsSuccessor(t *testing.T) {
	const keys = 50_000
	for _, limit := range []string{"limit: 10/day", "quota: 1000000/month"} {
		m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, "+limit+"}"), Shards: 2})
		require.Equal(t, keys, m.askEach("r", keys, tenant, 1))
		m.checkpoint()
		for range 2 {
			require.EqualValues(t, keys, m.rule("r").Keys)
			counted, _ := m.KeyMemory()
			with := heapBytes()
			m.Ledger, m.link = nil, nil
			taken := with - heapBytes()
			require.Less(t, taken/keys, int64(60), limit)
			require.InEpsilon(t, taken, counted, 0.1, limit)
			m.begin(nil)
			m.join()
		}
	}
}

func TestAskingForAPackedKeyAllocatesNothing(t *testing.T) {
	for _, limit := range []string{"limit: 1000/day", "quota: 1000/day"} {
		m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, "+limit+"}")})
		asks := make([]protocol.Ask, 500)
		for i := range asks {
			asks[i].Parts = []protocol.Part{{Key: protocol.Key{Rule: "r", Name: fmt.Sprintf("%036d", i)}, Cost: 1}}
		}
		perReport := testing.AllocsPerRun(20, func() { m.send(protocol.Report{Asks: asks}) })
		require.Less(t, perReport, 10.0, limit)
		require.Equal(t, len(asks), m.Packed())
	}
}

func TestARoundStoresAKeyThatIsFiledMeanwhile(t *testing.T) {
	m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, limit: 1000/day}")})
	m.askEach("r", 1, tenant, 7)
	round := m.Checkpoint(m.now)
	m.send(protocol.Report{Usages: []protocol.Usage{{Key: protocol.Key{Rule: "r", Name: tenant(0)}, Demand: 1000}}})
	require.NotEmpty(t, m.explain("r", tenant(0)).Holders)

	records := round.Next(m.now, 10)
	require.Len(t, records, 1)
	require.EqualValues(t, 993, records[0].State.Level)
}
