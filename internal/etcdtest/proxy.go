package etcdtest

import (
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

type link uint8

const (
	healthy link = iota
	cut
	blackHole
)

// Proxy forwards TCP connections to one address until told to fail. It suits
// any TCP server, not only etcd.
type Proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	link    link
	conns   map[net.Conn]struct{}
}

// NewProxy starts a proxy to target on a free port. It ends with the test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &Proxy{listener: listener, target: target, conns: map[net.Conn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.running.Go(p.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
		p.running.Wait()
	})
	return p
}

// Addr is the proxy's host:port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes every connection, and each new one, until Heal.
func (p *Proxy) Cut() { p.set(cut) }

// BlackHole keeps connections open but delivers nothing until Heal.
func (p *Proxy) BlackHole() { p.set(blackHole) }

// Heal forwards again, starting with what a black hole held back.
func (p *Proxy) Heal() { p.set(healthy) }

func (p *Proxy) set(to link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.link = to
	if to == cut {
		for conn := range p.conns {
			_ = conn.Close()
		}
		clear(p.conns)
	}
	p.changed.Broadcast()
}

func (p *Proxy) accept() {
	for {
		near, err := p.listener.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", p.target)
		if err != nil {
			_ = near.Close()
			continue
		}
		p.mu.Lock()
		if p.link == cut {
			_, _ = near.Close(), far.Close()
		} else {
			p.conns[near], p.conns[far] = struct{}{}, struct{}{}
			p.running.Go(func() { p.forward(near, far) })
			p.running.Go(func() { p.forward(far, near) })
		}
		p.mu.Unlock()
	}
}

func (p *Proxy) forward(from, to net.Conn) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		p.mu.Lock()
		for p.link == blackHole {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
