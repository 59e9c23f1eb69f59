package leader

import (
	"context"
	"net"
)

// boundListener closes its connections when ctx ends. gRPC's own Stop waits for
// those that have not finished a handshake, as a standby's watch never does.
type boundListener struct {
	net.Listener
	ctx context.Context
}

func (l boundListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &boundConn{conn, context.AfterFunc(l.ctx, func() { _ = conn.Close() })}, nil
}

type boundConn struct {
	net.Conn
	unbind func() bool
}

func (c *boundConn) Close() error {
	c.unbind()
	return c.Conn.Close()
}
