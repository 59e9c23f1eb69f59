package wake_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/base/wake"
)

func TestSendsBeforeAReceiveBecomeOne(t *testing.T) {
	signal := wake.New()
	require.Empty(t, signal)
	for range 2 {
		signal.Send()
		signal.Send()
		require.Len(t, signal, 1)
		<-signal
	}
}
