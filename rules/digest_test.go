package rules_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// Stored changes name their sets by digest. These are from when a quota's default policy was deny.
func TestStoredQuotasKeepTheirDigests(t *testing.T) {
	for _, stored := range []struct {
		option, digest string
		policy         rules.OnOutage
	}{
		{"on_outage: local", "6849f8853344b3d9", rules.Local},
		{"on_outage: allow", "f70b0bbacfe139cc", rules.Allow},
		{"", "e319002fc08b68", rules.Local},
	} {
		set := parse(t, "rules: [{name: plan, quota: 1000/day, "+stored.option+"}]")
		assert.Equal(t, stored.digest, fmt.Sprintf("%x", ruleset.Digest(set)), stored.option)
		assert.Equal(t, stored.policy, set.Get("plan").OnOutage, stored.option)
	}
}
