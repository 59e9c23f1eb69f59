package rig

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestDelaysOverlapAndKeepTheOrder(t *testing.T) {
	const roundTrip = 400 * time.Millisecond
	const message = "each byte is sent while the ones before it still wait"
	server := listen(t)
	proxy := listen(t)
	delay := Delay{Target: server.Addr().String(), RoundTrip: roundTrip}
	go func() { _ = delay.serve(proxy) }()
	near, err := net.Dial("tcp", proxy.Addr().String())
	require.NoError(t, err)
	defer near.Close()
	far, err := server.Accept()
	require.NoError(t, err)
	go func() {
		defer far.Close()
		_, _ = io.CopyN(far, far, int64(len(message)))
	}()

	var lastSent time.Time
	for _, b := range []byte(message) {
		time.Sleep(time.Millisecond)
		lastSent = time.Now()
		_, err := near.Write([]byte{b})
		require.NoError(t, err)
	}
	echo, err := io.ReadAll(near)
	require.NoError(t, err)
	require.Equal(t, message, string(echo))
	require.GreaterOrEqual(t, time.Since(lastSent), roundTrip)
	require.Less(t, time.Since(lastSent), 5*roundTrip)
}
