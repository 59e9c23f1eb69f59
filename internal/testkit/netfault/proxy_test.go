package netfault

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFaults(t *testing.T) {
	server, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer server.Close()
	proxy, err := Listen("127.0.0.1:0", server.Addr().String())
	require.NoError(t, err)
	defer proxy.Close()
	near, err := net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	defer near.Close()
	far, err := server.Accept()
	require.NoError(t, err)
	defer far.Close()
	read := func(within time.Duration) (string, error) {
		require.NoError(t, far.SetReadDeadline(time.Now().Add(within)))
		got := make([]byte, 4)
		_, err := io.ReadFull(far, got)
		return string(got), err
	}

	proxy.BlackHole()
	_, err = near.Write([]byte("held"))
	require.NoError(t, err)
	_, err = read(20 * time.Millisecond)
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)

	proxy.Heal()
	got, err := read(time.Minute)
	require.NoError(t, err)
	assert.Equal(t, "held", got)

	proxy.Cut()
	_, err = read(time.Minute)
	assert.ErrorIs(t, err, io.EOF)
}
