package leader

import (
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"
)

func TestAnOutsideEtcdIsCompactedOnlyOnRequest(t *testing.T) {
	period := func(args ...string) time.Duration {
		var config Config
		_, err := kong.Must(&config).Parse(args)
		require.NoError(t, err)
		return config.compaction()
	}
	require.Zero(t, period("--etcd=shared:2379"))
	require.Equal(t, 5*time.Minute, period("--etcd=own:2379", "--etcd-compaction=5m"))
	require.Equal(t, time.Minute, period(), "the embedded etcd")
}
