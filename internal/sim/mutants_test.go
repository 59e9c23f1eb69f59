package sim_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestTrialsCatchMutants shows that the checks can fail. It builds the simulator
// with one safeguard removed, through an overlay, so that the product needs no hooks.
func TestTrialsCatchMutants(t *testing.T) {
	for name, mutant := range map[string]struct{ file, from, to string }{
		"no shrink before grow": {
			"../share/holders.go", "	b.send(h, next, 0)\n	return true", "	b.book(h, next)\n	b.send(h, next, 0)\n	return true",
		},
		"no term check": {
			"../agent/upstream/session.go", "0 < update.Term && update.Term < s.term &&", "false &&",
		},
		"no wait for missing leases": {
			"../ledger/recovery.go", "r.deadline = r.renewFrom + tokens.AtMost(protocol.Lease)", "r.deadline = r.holdUntil",
		},
		"a refund ignores its time": {
			"../agent/core/adjust.go", "e.refund(now, amount, spentAt)", "e.refund(now, amount, now)",
		},
		"no former bucket": {
			"../tokens/pool.go", "		p.former = other\n", "",
		},
		"permits in use are booked only within the limit": {
			"../share/permits.go", "max(usage.Held.Cap, usage.InUse)", "max(usage.Held.Cap, min(usage.InUse, b.limit.Cap))",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			original, err := filepath.Abs(mutant.file)
			require.NoError(t, err)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), mutant.from), "the safeguard has moved")

			changed, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
			require.NoError(t, os.WriteFile(changed, []byte(strings.Replace(string(source), mutant.from, mutant.to, 1)), 0o600))
			replacements, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(overlay, replacements, 0o600))

			output, err := exec.CommandContext(t.Context(), "go", "run", "-overlay", overlay, "../../tools/sim", "soak", "--seeds", "2000").CombinedOutput()
			require.Error(t, err, "%s", output)
			require.Regexp(t, "over the limit|permits in use", string(output))
			t.Logf("%s", output)
		})
	}
}
