package sim_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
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

// TestCrowdTrialsCatchMutants plants bugs in allowances.
func TestCrowdTrialsCatchMutants(t *testing.T) {
	for _, bug := range []mutant.Change{
		{
			Name: "a close needs no confirmation", File: "internal/allowance/keys.go",
			From: "if s.confirmed >= serial {", To: "if true {",
		},
		{Name: "a dead subscriber has spent nothing", File: "internal/allowance/book.go", From: "		b.lose(s.booked)\n"},
		{Name: "a new subscriber gets no closed keys", File: "internal/allowance/book.go", From: "	s.link.Notify(notices...)\n"},
	} {
		requireFailure(t, bug, "over the limit", func(*testing.T) []string {
			return []string{"run", "../../tools/sim", "soak", "--from", "1", "--every", "4", "--seeds", "1500"}
		})
	}
}

// TestScenariosCatchMutants plants the bugs in allowances that trials are slow to find.
func TestScenariosCatchMutants(t *testing.T) {
	for scenario, bug := range map[string]mutant.Change{
		"087-allowance-dead-process.txt": {
			Name: "a daemon's dead process has spent nothing", File: "internal/allowance/book.go",
			From: "	b.lose(min(said.Lost, s.booked))\n",
		},
		"090-allowance-failover-slots.txt": {
			Name: "a new leader takes keys in slots to be full", File: "internal/ledger/brief.go",
			From: "if !t.allowances.inherited.Load() {", To: "if true {",
		},
		"091-allowance-failover-absent.txt": {
			Name: "an absent agent's allowances are forgotten", File: "internal/ledger/absent.go",
			From: ", subscriptions: l.subscriptionsOf(m)}", To: "}",
		},
		"092-allowance-failover-losses.txt": {
			Name: "stored losses are forgotten", File: "internal/ledger/losses.go",
			From: "amount: state.Burst,", To: "amount: 0,",
		},
		"093-allowance-late-draws.txt": {
			Name: "a full key is forgotten between late draws", File: "internal/ledger/brief.go",
			From: "if slot.hash == hash {", To: "if slot.hash == hash && slot.fullAt > now {",
		},
		"094-allowance-host-joins.txt": {
			Name: "an allowance grows before another has shrunk", File: "internal/allowance/split.go",
			From: "		parts += s.target\n", To: "		parts += s.target\n		b.book(s, s.granted)\n",
		},
		"096-allowance-max-keys.txt": {
			Name: "a hashed bucket sets nothing aside", File: "internal/ledger/closing.go",
			From: "return !a.lendsPermits() &&", To: "return !a.hashed && !a.lendsPermits() &&",
		},
	} {
		requireFailure(t, bug, "over the limit", func(t *testing.T) []string {
			// A copy is played with -rewrite, so that changed output is no failure.
			script, err := os.ReadFile(filepath.Join("testdata", "scenarios", scenario))
			require.NoError(t, err)
			path := filepath.Join(t.TempDir(), scenario)
			require.NoError(t, os.WriteFile(path, script, 0o600))
			return []string{"test", "-vet=off", ".", "-run", "^TestScenarios$", "-scenarios", path, "-rewrite"}
		})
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
	requireFailure(t, bug, complaint, func(*testing.T) []string {
		return []string{"run", "../../tools/sim", "soak", "--seeds", "20000"}
	})
}

// requireFailure runs go with a bug and some arguments, which must fail with the complaint.
func requireFailure(t *testing.T, bug mutant.Change, complaint string, arguments func(*testing.T) []string) {
	t.Helper()
	t.Run(bug.Name, func(t *testing.T) {
		t.Parallel()
		overlay, err := bug.Overlay("../..", t.TempDir())
		require.NoError(t, err)
		output, err := exec.CommandContext(t.Context(), "go", slices.Insert(arguments(t), 1, "-overlay", overlay)...).CombinedOutput()
		require.Error(t, err, "%s", output)
		require.Regexp(t, complaint, string(output))
		t.Logf("%s", output)
	})
}
