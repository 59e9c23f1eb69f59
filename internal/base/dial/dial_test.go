package dial_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/base/dial"
)

func TestAddressesComeFromCodeThenTheEnvironment(t *testing.T) {
	addresses := func(list string) []string {
		found, err := dial.Addresses(list, "fallback:1")
		require.NoError(t, err)
		return found
	}
	t.Setenv("RATION_ADDRESS", "")
	assert.Equal(t, []string{"fallback:1"}, addresses(""))
	t.Setenv("RATION_ADDRESS", "unix:///run/ration.sock\r\n")
	assert.Equal(t, []string{"unix:///run/ration.sock"}, addresses(""))
	assert.Equal(t, []string{"a:1", "[::1]:2"}, addresses(" a:1, [::1]:2,"))

	for _, bad := range []string{"leader", "http://leader", "http://leader:7400", "leader:99999", "unix://relative", ","} {
		_, err := dial.Addresses(bad, "")
		assert.ErrorContains(t, err, bad)
	}
}
