package etcdtest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/internal/testkit/netfault"
)

// Proxy forwards TCP connections to one address until told to fail. It suits
// any TCP server, not only etcd.
type Proxy = netfault.Proxy

// NewProxy starts a proxy to target on a free port. It ends with the test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	proxy, err := netfault.Listen("127.0.0.1:0", target)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}
