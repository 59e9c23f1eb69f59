// Package netfault is a loopback TCP proxy that fails on demand.
package netfault

import (
	"net"
	"sync"
)

type link uint8

const (
	healthy link = iota
	cut
	blackHole
)

// Proxy forwards TCP connections to one address until told to fail.
type Proxy struct {
	listener net.Listener
	target   string
	running  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	link    link
	conns   map[net.Conn]struct{}
}

// Listen starts a proxy from address, whose port may be 0, to target.
func Listen(address, target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, conns: map[net.Conn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.running.Go(p.accept)
	return p, nil
}

// Addr is the proxy's host:port.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes every connection, and each new one, until Heal.
func (p *Proxy) Cut() { p.set(cut) }

// BlackHole keeps connections open but delivers nothing until Heal.
func (p *Proxy) BlackHole() { p.set(blackHole) }

// Heal forwards again, starting with what a black hole held back.
func (p *Proxy) Heal() { p.set(healthy) }

// Close ends every connection and refuses new ones, as a dead process does.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Cut()
	p.running.Wait()
}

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
	defer p.drop(to)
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

func (p *Proxy) drop(conn net.Conn) {
	_ = conn.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
}
