package ledger

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestASlabGivesNoAccountTwiceAndKeepsNoUnusedBlock(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s slab
		var live []*account
		for range 5 {
			for range rapid.IntRange(0, 300).Draw(t, "taken") {
				a := s.take()
				require.Zero(t, a.recent.admitted)
				a.recent.admitted = 1
				live = append(live, a)
			}
			every := rapid.IntRange(1, 4).Draw(t, "every")
			live = slices.DeleteFunc(live, func(a *account) bool {
				a.recent.admitted++
				if len(a.block.free)%every > 0 {
					return false
				}
				s.release(a)
				return true
			})
		}
		for _, a := range live {
			require.Positive(t, a.recent.admitted)
			s.release(a)
		}
		require.Empty(t, s.roomy)
		require.Zero(t, s.live)
	})
}
