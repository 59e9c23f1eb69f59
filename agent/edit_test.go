package agent_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
)

// eachKind runs a test on every kind of rule that counts tokens. rule gives the
// rule r with a count that lasts a day.
func eachKind(t *testing.T, hosts, count int, test func(t *testing.T, f *fleet, rule func(count int) string)) {
	t.Helper()
	for name, format := range map[string]string{
		"bucket": "{name: r, limit: %d/day}", "strict": "{name: r, limit: %d/day, strict: true}", "quota": "{name: r, quota: %d/day}",
	} {
		t.Run(name, func(t *testing.T) {
			rule := func(count int) string { return fmt.Sprintf(format, count) }
			bothWays(t, hosts, rule(count), func(t *testing.T, f *fleet) { test(t, f, rule) })
		})
	}
}

func TestALoweredLimitHoldsAtOnce(t *testing.T) {
	eachKind(t, 1, 100, func(t *testing.T, f *fleet, rule func(int) string) {
		f.hosts[0].allowed("r", "k", 1)
		f.edit(rule(10))
		require.EqualValues(t, 8, f.hosts[0].allowed("r", "k", 1).Remaining)
		require.Equal(t, 8, f.hosts[0].drain("r", "k"))
	})
}

func TestAnEditKeepsWhatABusyKeySpent(t *testing.T) {
	for _, to := range []int{150, 500} {
		t.Run(fmt.Sprint(to), func(t *testing.T) {
			eachKind(t, 2, 300, func(t *testing.T, f *fleet, rule func(int) string) {
				require.Equal(t, 100, f.hosts[0].spend("r", "k", 100))
				f.edit(rule(to))
				require.Equal(t, to-100, f.hosts[1].drain("r", "k")+f.hosts[0].drain("r", "k"))
			})
		})
	}
}

func TestLoweringAndRestoringALimitMintsNothing(t *testing.T) {
	eachKind(t, 2, 100, func(t *testing.T, f *fleet, rule func(int) string) {
		require.Equal(t, 100, f.hosts[0].drain("r", "k"))
		for _, low := range []int{10, 0} {
			f.edit(rule(low))
			require.Zero(t, f.hosts[1].drain("r", "k"))
			f.failOver()
			f.edit(rule(100))
			require.Zero(t, f.hosts[1].drain("r", "k"))
		}
	})
}

func TestDeletingAndRestoringARuleMintsNothing(t *testing.T) {
	eachKind(t, 1, 100, func(t *testing.T, f *fleet, rule func(int) string) {
		h := f.hosts[0]
		kept := h.Limiter("r")
		require.NoError(t, kept.WaitN(t.Context(), "k", 60))
		f.edit("")
		_, err := kept.Allow(t.Context(), "k")
		require.ErrorIs(t, err, agent.ErrUnknownRule)
		time.Sleep(3 * time.Second)
		f.edit(rule(100))
		require.NoError(t, kept.Wait(t.Context(), "k"))
		require.Equal(t, 39, h.drain("r", "k"))
	})
}

func TestWaitersFollowEdits(t *testing.T) {
	bothWays(t, 1, "{name: r, limit: 10/day}", func(t *testing.T, f *fleet) {
		h := f.hosts[0]
		for edit, want := range map[string]error{
			"{name: r, limit: 100/day}": nil, "{name: r, limit: unlimited}": nil, "{name: r, limit: 2/day}": agent.ErrNeverFits, "": agent.ErrUnknownRule,
		} {
			f.edit("{name: r, limit: 10/day}")
			h.allowed("r", edit, 10)
			result := h.waitAside(t.Context(), "r", edit, 5)
			time.Sleep(news)
			f.edit(edit)
			time.Sleep(time.Second)
			require.Len(t, result, 1, "still waiting after %q", edit)
			require.ErrorIs(t, <-result, want, edit)
		}
	})
}

func TestUsageOutlivesEveryProcess(t *testing.T) {
	eachKind(t, 2, 10, func(t *testing.T, f *fleet, _ func(int) string) {
		require.Equal(t, 4, f.hosts[0].spend("r", "k", 4))
		f.failOver()
		for i, h := range f.hosts {
			require.NoError(t, h.Close())
			f.hosts[i] = f.join()
			time.Sleep(news)
			f.failOver()
		}
		require.Equal(t, 6, f.hosts[1].drain("r", "k")+f.hosts[0].drain("r", "k"))
	})
}

func TestAKilledLeaderForgetsNothingOfABusyKey(t *testing.T) {
	eachKind(t, 3, 1000, func(t *testing.T, f *fleet, _ func(int) string) {
		require.Equal(t, 900, sum(f.together(func(_ int, n *node) int { return n.spend("r", "k", 300) })))
		f.failOver()
		require.Equal(t, 100, f.hosts[0].drain("r", "k"))
	})
}

func TestSpendingOutlivesAFailoverWhileTheKeyHasNoLimit(t *testing.T) {
	for name, meanwhile := range map[string]string{"deleted": "", "unlimited": "{name: r, limit: unlimited}"} {
		t.Run(name, func(t *testing.T) {
			const rule = "{name: r, limit: 100/day}"
			direct(t, 1, rule, func(t *testing.T, f *fleet) {
				f.hosts[0].allowed("r", "k", 60)
				time.Sleep(time.Minute)
				f.edit(meanwhile)
				f.failOver()
				f.edit(rule)
				require.Equal(t, 40, f.hosts[0].drain("r", "k"))
			})
		})
	}
}
