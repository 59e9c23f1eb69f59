package ledger_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
)

const smallBudget = 1 << 20

// invented returns names of a length, which differ for each prefix.
func invented(prefix string, length int) func(int) string {
	return func(i int) string { return fmt.Sprintf("%s%0*d", prefix, length-len(prefix), i) }
}

func (m *term) requireWithinBudget() {
	used, size := m.KeyMemory()
	const narrowestBuckets = 64 * 100 // A rule can always have these.
	require.LessOrEqual(m.t, used, size+narrowestBuckets*int64(m.config.Rules.Len()))
}

func TestAFloodStaysWithinTheBudgetAndDisturbsNobody(t *testing.T) {
	for _, limit := range []string{"limit: 20/day", "quota: 20/day", "limit: 20/hour, strict: true"} {
		for _, length := range []int{36, 1024} {
			t.Run(fmt.Sprint(limit, " ", length), func(t *testing.T) {
				list := fmt.Sprintf("{name: r, %[1]s}, {name: s, %[1]s}, {name: other, %[1]s}", limit)
				before := heapBytes()
				m := newTerm(t, ledger.Config{Rules: parse(t, list), KeyBytes: smallBudget, Shards: 2})
				m.askEach("r", 100, tenant, 5)
				m.askEach("r", 20_000, invented("r", length), 1)
				m.askEach("s", 5_000, invented("s", length), 1)
				m.requireWithinBudget()
				require.Less(t, heapBytes()-before, int64(smallBudget*3/2))

				for i := range 2 {
					require.Positive(t, m.rule("r").Keys)
					require.Equal(t, 10, m.askEach("other", 10, invented(fmt.Sprint(i), 12), 20))
					require.Zero(t, m.rule("other").Hashed)
					for i := range 100 {
						status := m.explain("r", tenant(i))
						require.False(t, status.Hashed)
						require.EqualValues(t, 15, status.Level)
					}
					require.Zero(t, m.askEach("r", 2000, func(i int) string { return invented("r", length)(10 * i) }, 20), "a key was forgotten")
					m.failOver()
					m.requireWithinBudget()
				}
			})
		}
	}
}

func TestAtTwiceTheKeysThatFitNewTenantsAreAdmitted(t *testing.T) {
	m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, quota: 20/day}"), KeyBytes: 16 * smallBudget})
	lots := 0
	flood := func() {
		m.askEach("r", 2000, invented(fmt.Sprint(lots, "-"), 12), 1)
		lots++
	}
	for m.rule("r").Hashed == 0 {
		flood()
	}
	for range lots {
		flood()
	}
	m.requireWithinBudget()
	require.GreaterOrEqual(t, m.askEach("r", 10_000, tenant, 1), 9990)
}

func TestASuccessorWithLessMemoryForgetsNothing(t *testing.T) {
	const keys = 10_000
	for _, limit := range []string{"limit: 20/day", "quota: 20/day", "limit: 20/hour, strict: true"} {
		m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, "+limit+"}"), KeyBytes: smallBudget / 2, Shards: 2})
		require.Equal(t, keys/10, m.askEach("r", keys/10, tenant, 2))
		m.askEach("r", keys, tenant, 3)
		levels := make([]int64, keys)
		for i := range levels {
			levels[i] = max(m.explain("r", tenant(i)).Level, 0)
		}
		for _, budget := range []int64{smallBudget / 16, 4 * smallBudget} {
			m.config.KeyBytes = budget
			m.failOver()
			m.requireWithinBudget()
			require.Equal(t, budget < smallBudget, m.Crowded())
			for i := range keys {
				require.LessOrEqual(t, m.explain("r", tenant(i)).Level, levels[i], "%s, key %d", limit, i)
			}
			m.log = nil
			m.Resave(m.now, 0, 1)
		}
	}
}

func TestRefilledRecordsMakeRoomOnLoading(t *testing.T) {
	m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, limit: 20/day}"), KeyBytes: smallBudget / 8, Shards: 2})
	for _, prefix := range []string{"a", "b", "c"} {
		m.askEach("r", 1500, invented(prefix, 12), 1)
		m.checkpoint()
		m.pass(2 * time.Hour)
	}
	m.askEach("r", 1500, tenant, 1)
	m.failOver()
	require.True(t, m.Crowded())
	require.EqualValues(t, 1500, m.rule("r").Keys)
	require.Zero(t, m.rule("r").Hashed)
}

func TestAKeyKeepsWhatItSpentThroughABucket(t *testing.T) {
	m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, limit: 20/day, max_keys: 1, overrides: [{key: 'free*', limit: 5/day}]}")})
	named := func(name string) func(int) string { return func(int) string { return name } }
	m.askEach("r", 1, named("late"), 1)
	m.checkpoint()
	m.pass(2 * time.Hour) // Its record stays in the log, though it has refilled.
	m.askEach("r", 1, named("first"), 1)
	m.askEach("r", 1, named("late"), 12)
	m.askEach("r", 1, named("free-1"), 2)
	require.True(t, m.explain("r", "late").Hashed)

	m.failOver()
	require.Equal(t, 8, m.askEach("r", 20, named("late"), 1))
	require.EqualValues(t, 3, m.explain("r", "free-1").Level)
	m.edit("{name: r, limit: 30/day, overrides: [{key: 'free*', limit: 4/day}]}")
	m.askEach("r", 1, named("free-1"), 1)
	require.EqualValues(t, 1, m.explain("r", "free-1").Level)
}

func TestEveryByteIsGivenBack(t *testing.T) {
	m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, limit: 20/hour}, {name: gone, limit: 20/hour}"), KeyBytes: smallBudget / 8, Shards: 2})
	m.askEach("gone", 100, invented("g", 100), 1)
	m.askEach("r", 3000, invented("r", 100), 1)
	m.send(protocol.Report{Usages: []protocol.Usage{{Key: protocol.Key{Rule: "r", Name: invented("r", 100)(0)}, Demand: 1000}}})
	m.edit("{name: r, limit: 20/hour}")
	m.failOver()
	m.edit("{name: r, limit: 20/hour}, {name: gone, limit: 20/hour}")
	for range 3 {
		m.checkpoint()
		m.pass(time.Hour)
	}
	used, _ := m.KeyMemory()
	require.Zero(t, used)
}

func TestRecordsOfADeletedRuleKeepWithinTheBudget(t *testing.T) {
	m := newTerm(t, ledger.Config{Rules: parse(t, "{name: gone, limit: 20/day}"), Shards: 2})
	m.askEach("gone", 5000, invented("g", 1024), 1)
	m.edit("")
	m.config.KeyBytes = smallBudget
	m.failOver()
	used, _ := m.KeyMemory()
	require.Positive(t, used)
	m.requireWithinBudget()
}

func TestKeysThatAreUsedAgainDoNotOutgrowTheBudget(t *testing.T) {
	uses := map[string]protocol.Usage{
		"limit: 100/day, mode: optimistic": {Charges: []protocol.Charge{{Tokens: 1, Source: protocol.Overdraft, Age: time.Second}}},
		"limit: 100/hour, strict: true":    {Charges: []protocol.Charge{{Tokens: 1, Source: protocol.Adjustment}}},
		"limit: 100/day":                   {Demand: 1000},
	}
	for limit, usage := range uses {
		m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, "+limit+"}"), KeyBytes: smallBudget / 8, Shards: 2})
		m.askEach("r", protocol.MaxItems, tenant, 1)
		require.Positive(t, m.rule("r").Hashed)
		for range 20 {
			m.pass(4 * time.Second)
			usages := make([]protocol.Usage, protocol.MaxItems)
			for i := range usages {
				usages[i] = usage
				usages[i].Key = protocol.Key{Rule: "r", Name: tenant(i)}
			}
			m.send(protocol.Report{Usages: usages})
			used, size := m.KeyMemory()
			require.Less(t, used, size*5/4, limit)
		}
		require.LessOrEqual(t, m.explain("r", tenant(0)).Level, 99-20*usage.Total(protocol.Adjustment)-19*usage.Total(protocol.Overdraft))
	}
}

func TestAQuotasTurnDropsItsKeysOverSeveralIntervals(t *testing.T) {
	const keys = 50_000
	m := newTerm(t, ledger.Config{Rules: parse(t, "{name: r, quota: 20/hour}"), Shards: 2})
	m.askEach("r", keys, tenant, 1)
	m.checkpoint()
	m.pass(2 * time.Hour)
	require.InEpsilon(t, keys/2, m.rule("r").Keys, 0.1)
	m.pass(protocol.DefaultInterval)
	require.Zero(t, m.rule("r").Keys)
}
