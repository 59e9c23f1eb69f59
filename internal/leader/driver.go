package leader

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/ration-limiter/ration/election"
	"github.com/ration-limiter/ration/internal/leader/checkpoint"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/protocol/session"
	"github.com/ration-limiter/ration/internal/protocol/stream"
	"github.com/ration-limiter/ration/rules"
)

// driver gives one term's ledger its clock, tells it how long the term is
// confirmed, and lets nothing reach it once the term is over.
type driver struct {
	term     *election.Term
	ledger   *ledger.Ledger
	store    *checkpoint.Store
	governor *governor
	// rules are the ones that the term began with.
	rules *rules.Set
	began time.Time

	// gate is read-locked by whatever can spend, so that nothing does after stop.
	gate sync.RWMutex
	// stopped is closed by stop, and ends every stream.
	stopped chan struct{}
	streams sync.WaitGroup
}

func (d *driver) now() time.Duration { return time.Since(d.began) }

// clock is a stream.Clock.
func (d *driver) clock() (time.Duration, bool) { return d.now(), !d.term.Over() }

// confirm passes the term's last renewal on to the ledger, and returns how much
// longer that holds.
func (d *driver) confirm() time.Duration {
	until := d.term.TrustedUntil().Sub(d.began)
	d.ledger.Confirm(until)
	return until - d.now()
}

// act calls f unless the driver has stopped or the term is over.
func (d *driver) act(f func(now time.Duration) error) error {
	d.gate.RLock()
	defer d.gate.RUnlock()
	select {
	case <-d.stopped:
		return stream.ErrStopped
	default:
	}
	if d.term.Over() {
		return stream.ErrStopped
	}
	return f(d.now())
}

func (d *driver) stop() {
	d.gate.Lock()
	defer d.gate.Unlock()
	close(d.stopped)
}

func (d *driver) serve(s *stream.Stream) error {
	if err := d.act(func(time.Duration) error { d.streams.Add(1); return nil }); err != nil {
		return err
	}
	defer d.streams.Done()
	return s.Serve(d.stopped, d, d.clock)
}

// Join implements session.Server. Like Report, it reads the clock again,
// since it may have waited.
func (d *driver) Join(_ time.Duration, hello protocol.Hello, notify func()) (link *session.Link, err error) {
	err = d.act(func(now time.Duration) error {
		link, err = d.ledger.Join(now, hello, notify)
		return err
	})
	return link, err
}

// Report implements session.Server.
func (d *driver) Report(_ time.Duration, link *session.Link, report *protocol.Report) error {
	busy := d.governor.busy()
	if busy {
		d.governor.takeTurn()
		defer d.governor.endTurn()
	}
	return d.act(func(now time.Duration) error {
		d.governor.admit(link, report, now, busy)
		return d.ledger.Report(now, link, report)
	})
}

// keepTime gives the ledger its ticks.
func (d *driver) keepTime(ctx context.Context) {
	due := d.ledger.Due()
	due.Run(ctx, d.now, func() {
		err := d.act(func(now time.Duration) error {
			d.ledger.Tick(now, time.Now())
			return nil
		})
		if err != nil {
			due.Clear()
		}
	})
}

// govern fits the ledger's interval, and what agents may ask, to the load.
func (d *driver) govern(ctx context.Context) {
	for timer := time.NewTimer(0); ; timer.Reset(protocol.DefaultInterval) {
		select {
		case <-timer.C:
			d.ledger.SetInterval(d.governor.measure(d.ledger.Agents()))
		case <-ctx.Done():
			return
		}
	}
}

func (d *driver) followRules(sets iter.Seq[*rules.Set]) {
	inForce := d.rules
	for set := range sets {
		if set != inForce {
			inForce = set
			d.ledger.SetRules(d.now(), set)
		}
	}
}
