package driver

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/internal/base/wake"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
)

// Pipe is an uplink.Stream to a server in the same process.
type Pipe struct {
	server session.Server
	now    func() time.Duration
	link   *session.Link
	ready  wake.Signal
	// stop undoes the arrangement by which the link ends with a context.
	stop func() bool
}

// NewPipe joins a server whose clock is now. The stream ends with ctx.
func NewPipe(ctx context.Context, server session.Server, now func() time.Duration, hello protocol.Hello) (*Pipe, error) {
	p := &Pipe{server: server, now: now, ready: wake.New()}
	var err error
	p.link, err = server.Join(now(), hello, p.ready.Send)
	if err != nil {
		return nil, err
	}
	p.stop = context.AfterFunc(ctx, p.link.Close)
	return p, nil
}

// Send implements uplink.Stream.
func (p *Pipe) Send(report *protocol.Report) error {
	return p.server.Report(p.now(), p.link, new(*report))
}

// Recv implements uplink.Stream.
func (p *Pipe) Recv() (protocol.Update, error) {
	for {
		if update, ok := p.link.Drain(p.now()); ok {
			return update, nil
		}
		if err := p.link.Err(); err != nil {
			return protocol.Update{}, err
		}
		<-p.ready
	}
}

// Close implements uplink.Stream.
func (p *Pipe) Close() {
	p.stop()
	p.link.Close()
}
