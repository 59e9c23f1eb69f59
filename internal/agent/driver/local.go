package driver

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/internal/base/wake"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// Local returns a transport to a ledger of the agent's own, with no network.
func Local(set *rules.Set) Transport {
	return func(ctx context.Context, d *Driver) {
		due := wake.New()
		ledger := ledger.New(d.Now(), time.Now(), ledger.Config{Term: 1, Rules: set, Shards: 1, OnDue: due.Send})
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			keepLedger(ctx, d, ledger, due)
		}()
		for ctx.Err() == nil {
			streamCtx, end := context.WithCancel(ctx)
			stream := &localStream{ctx: streamCtx, end: end, driver: d, ledger: ledger, ready: wake.New()}
			if link, err := ledger.Join(d.Now(), d.Hello, stream.ready.Send); err == nil {
				ledger.RosterStored([]protocol.AgentID{d.Hello.ID})
				stream.link = link
				_ = d.Session(ctx, stream) // It ends only on Close or after a freeze.
			}
			end()
		}
		<-stopped
	}
}

func keepLedger(ctx context.Context, d *Driver, ledger *ledger.Ledger, due <-chan struct{}) {
	tick, wake := time.NewTicker(ledger.Interval()), time.NewTimer(tokens.Forever)
	defer tick.Stop()
	defer wake.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			ledger.Tick(d.Now(), time.Now())
			// There is no etcd, but keys are kept until a checkpoint has had them.
			round := ledger.Checkpoint(d.Now())
			for len(round.Next(d.Now(), protocol.MaxItems)) > 0 {
				continue
			}
			round.Stored()
		case <-wake.C:
			ledger.Wake(d.Now())
		case <-due:
		}
		wake.Reset(ledger.Due() - d.Now())
	}
}

type localStream struct {
	ctx    context.Context
	end    context.CancelFunc
	driver *Driver
	ledger *ledger.Ledger
	link   *ledger.Link
	ready  wake.Signal
}

func (s *localStream) Send(report *protocol.Report) error {
	own := *report
	return s.ledger.Report(s.driver.Now(), s.link, &own)
}

func (s *localStream) Recv() (protocol.Update, error) {
	for {
		if update, ok := s.link.Drain(s.driver.Now()); ok {
			return update, nil
		}
		if err := s.link.Err(); err != nil {
			return protocol.Update{}, err
		}
		select {
		case <-s.ctx.Done():
			return protocol.Update{}, s.ctx.Err()
		case <-s.ready:
		}
	}
}

func (s *localStream) Close() { s.end() }
