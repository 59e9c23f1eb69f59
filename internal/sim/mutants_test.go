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
		{
			Name: "remote permits end with their daemon", File: "internal/ledger/report.go",
			From: "ok && why != session.Reopened {", To: "ok && false {",
		},
		{Name: "the wall clock is followed blindly", File: "internal/ledger/wall.go", From: "return votes > 0", To: "return true"},
		{
			Name: "an absent agent's holdings are forgotten", File: "internal/ledger/absent.go",
			From: "if usage.Holding() {", To: "if false {",
		},
	} {
		requireCaught(t, bug, "over the limit|permits in use")
	}
}

func TestChurnTrialsCatchMutants(t *testing.T) {
	requireCaught(t, mutant.Change{
		Name: "no probation", File: "internal/share/probation.go",
		From: "return h.member.JoinedAt() > b.probationFrom", To: "return false",
	}, "of the healthy hosts' [0-9]+ calls were refused")
	requireCaught(t, mutant.Change{
		Name: "lost tokens count as used", File: "internal/tokens/withheld.go",
		From: "if amount <= 0 {", To: "if true {",
	}, "tokens are shown as used, but at most")
}

// requireCaught runs trials with a bug until one fails, which must be with the complaint.
func requireCaught(t *testing.T, bug mutant.Change, complaint string) {
	t.Helper()
	t.Run(bug.Name, func(t *testing.T) {
		t.Parallel()
		overlay, err := bug.Overlay("../..", t.TempDir())
		require.NoError(t, err)
		output, err := exec.CommandContext(t.Context(), "go", "run", "-overlay", overlay, "../../tools/sim", "soak", "--seeds", "20000").CombinedOutput()
		require.Error(t, err, "%s", output)
		require.Regexp(t, complaint, string(output))
		t.Logf("%s", output)
	})
}
