package sim_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/testkit/mutant"
)

// TestTrialsCatchMutants shows that the checks can fail, by planting one bug at a time.
func TestTrialsCatchMutants(t *testing.T) {
	for _, bug := range []mutant.Change{
		{
			Name: "no shrink before grow", File: "internal/share/holders.go",
			From: "	b.send(h, next, 0)\n	return true", To: "	b.book(h, next)\n	b.send(h, next, 0)\n	return true",
		},
		{
			Name: "no term check", File: "internal/agent/upstream/session.go",
			From: "0 < update.Term && update.Term < s.term &&", To: "false &&",
		},
		{
			Name: "no wait for missing leases", File: "internal/ledger/recovery.go",
			From: "r.deadline = r.renewFrom + tokens.AtMost(protocol.Lease)", To: "r.deadline = r.holdUntil",
		},
		{
			Name: "a refund ignores its time", File: "internal/agent/core/adjust.go",
			From: "e.refund(now, amount, spentAt)", To: "e.refund(now, amount, now)",
		},
		{Name: "no former bucket", File: "internal/tokens/pool.go", From: "		p.former = other\n"},
		{
			Name: "permits in use are booked only within the limit", File: "internal/share/permits.go",
			From: "min(usage.InUse+usage.Level,", To: "min(usage.InUse+usage.Level, b.limit.Cap,",
		},
	} {
		t.Run(bug.Name, func(t *testing.T) {
			t.Parallel()
			overlay, err := bug.Overlay("../..", t.TempDir())
			require.NoError(t, err)
			output, err := exec.CommandContext(t.Context(), "go", "run", "-overlay", overlay, "../../tools/sim", "soak", "--seeds", "2000").CombinedOutput()
			require.Error(t, err, "%s", output)
			require.Regexp(t, "over the limit|permits in use", string(output))
			t.Logf("%s", output)
		})
	}
}
