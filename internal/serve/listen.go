package serve

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// Listen listens on "host:port" or "unix:///path". While maxConns connections
// are open it closes each new one at once, so that its client can go elsewhere.
func Listen(address string, maxConns int) (net.Listener, error) {
	network := "tcp"
	if path, ok := strings.CutPrefix(address, "unix://"); ok {
		network, address = "unix", path
		removeStaleSocket(path)
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	return &cappedListener{Listener: listener, max: int64(maxConns)}, nil
}

// removeStaleSocket removes what a killed server left behind, and nothing else.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != os.ModeSocket {
		return
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // if it stays, listening says so
	}
}

// Advertised returns the address at which others reach listener: advertise if
// given, and otherwise the listener's own, which must not be a wildcard.
func Advertised(listener net.Listener, advertise string) (string, error) {
	if advertise == "" {
		addr, ok := listener.Addr().(*net.TCPAddr)
		if !ok || addr.IP.IsUnspecified() {
			return "", fmt.Errorf("--advertise HOST:PORT is required when listening on %s", listener.Addr())
		}
		return addr.String(), nil
	}
	host, port, err := net.SplitHostPort(advertise)
	if err != nil || host == "" || port == "" || net.ParseIP(host).IsUnspecified() {
		return "", fmt.Errorf("--advertise %q must be a HOST:PORT that agents can dial", advertise)
	}
	return advertise, nil
}

type cappedListener struct {
	net.Listener
	max  int64
	open atomic.Int64
}

func (l *cappedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.open.Add(1) <= l.max {
			return &countedConn{conn, sync.OnceFunc(func() { l.open.Add(-1) })}, nil
		}
		l.open.Add(-1)
		_ = conn.Close()
	}
}

type countedConn struct {
	net.Conn
	release func()
}

func (c *countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
