package speed

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/bench/internal/rig"
)

func timed(name string, role role, nanoseconds float64) result {
	return result{contender: contender{name: name, role: role}, sample: sample{time: nanoseconds, admitted: 1}}
}

func TestRationIsJudgedAgainstTheBestPeer(t *testing.T) {
	results := []result{timed("own", ration, 20), timed("slow", peer, 90), timed("fast", peer, 50), timed("floor", floor, 10)}
	for _, c := range []struct {
		comparison
		want string
	}{
		{comparison{timePerCall, "", 0.5}, "met"},
		{comparison{timePerCall, "", 0.3}, "**missed**"},
		{comparison{throughput, "", 2}, "met"},
		{comparison{throughput, "", 4}, "**missed**"},
		{comparison{throughput, "slow", 4}, "met"},
	} {
		var f findings
		f.add(row{comparisons: []comparison{c.comparison}}, results)
		require.Equal(t, c.want, f.verdicts[0].outcome(), "%s against %q within %v", c.name, c.against, c.bound)
	}
}

func TestCallsThatDifferFromTheRowVoidIt(t *testing.T) {
	local := timed("own", ration, 1)
	local.tallied = true
	require.NoError(t, local.verify(work{inMemory: true}))
	require.ErrorContains(t, local.verify(work{refused: true}), "admitted 100")
	require.ErrorContains(t, local.verify(work{quiet: true}), "asked for only")
}

func TestEverydayTrafficShowsWhatBecameOfItsCalls(t *testing.T) {
	own := timed("own", ration, 1)
	own.tallied = true
	own.asked = 0.25
	own.totals = totals{calls: 1000, admitted: 997, asked: 250, outage: 2}
	var f findings
	f.add(rows()[0], []result{own})
	require.Empty(t, f.flaws, "calls that ask do not void the row")
	require.Len(t, f.everyday[0], len(everydayHeading))
	require.Equal(t, []string{"75.00%", "99.70%", "3", "2"}, f.everyday[0][6:])
}

func TestEveryPeerHoldsTheLimit(t *testing.T) {
	w := work{limit: limit{5, time.Hour}, callers: 1}
	for _, c := range []contender{tailscale, xTimeRate, goLimiter, pooledRedis, pipelinedRedis} {
		t.Run(c.name, func(t *testing.T) {
			r, err := rig.New(rig.Flags{})
			require.NoError(t, err)
			defer r.Close()
			s, err := c.start(t.Context(), r, w)
			if errors.Is(err, errNoRedis) {
				t.Skip(err)
			}
			require.NoError(t, err)
			admitted, err := s.decide([]string{"a", "a", "a", "a", "a", "a", "a", "b"})
			require.NoError(t, err)
			require.Equal(t, 6, admitted)
		})
	}
}
