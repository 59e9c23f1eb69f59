// Package driver runs an agent's core: it gives it a clock, a timer and a stream.
package driver

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/agent/uplink"
	"github.com/ration-limiter/ration/internal/base/dial"
	"github.com/ration-limiter/ration/internal/base/gather"
	"github.com/ration-limiter/ration/internal/protocol"
)

const (
	defaultAddress = "127.0.0.1:7400"
	// closeTimeout bounds the wait for the server to take the last report.
	closeTimeout = 2 * time.Second
)

var errSilent = errors.New("the server stopped answering")

// Config is what an agent's options set.
type Config struct {
	Log     *zap.Logger
	Name    string
	MaxKeys int
	// KeyBytes is the budget for keys.
	KeyBytes int64
	Security credential.Settings
}

// Transport connects an agent to its server.
type Transport struct {
	// Run opens one stream after another, and runs the driver's session on each, until ctx ends.
	Run func(ctx context.Context, d *Driver)
	// InProcess says that the server lives and dies with the agent.
	InProcess bool
	// KeyMemory, if set, returns what such a server spends on keys, and its budget.
	KeyMemory func() (used, size int64)
}

// Remote returns a transport to the leaders or the daemon at address.
func Remote(address string, config Config) (Transport, error) {
	addresses, err := dial.Addresses(address, defaultAddress)
	if err != nil {
		return Transport{}, err
	}
	options, err := config.Security.DialOptions()
	if err != nil {
		return Transport{}, err
	}
	return Transport{Run: func(ctx context.Context, d *Driver) {
		uplink.Run(ctx, uplink.Config{Addresses: addresses, DialOptions: options, Hello: d.Hello, Log: config.Log, OnError: d.Standing.Failed}, d.Session)
	}}, nil
}

// Driver is a running core.
type Driver struct {
	Core  *core.Core
	Hello protocol.Hello
	// Gate is held by callers whose asks have been answered, until they run.
	Gate *gather.Gate
	// Standing says whether the server has rejected the agent's credentials.
	Standing credential.Standing

	transport      Transport
	log            *zap.Logger
	epoch          time.Time
	ready, stopped chan struct{}
	stop           context.CancelFunc
	finished       <-chan struct{}
	running        sync.WaitGroup
	closeOnce      sync.Once
	// lost is what the log last said.
	lost bool

	mu  sync.Mutex
	end context.CancelCauseFunc // ends the current stream
}

// Start runs a new core over a transport.
func Start(config Config, transport Transport) *Driver {
	d := &Driver{
		Hello: protocol.Hello{ID: protocol.AgentID(rand.Uint64() | 1), Name: config.Name},
		log:   config.Log, epoch: time.Now(),
		Gate: gather.New(), transport: transport,
		ready: make(chan struct{}), stopped: make(chan struct{}),
	}
	d.Core = core.New(d.Now(), core.Config{
		MaxKeys: config.MaxKeys, KeyBytes: config.KeyBytes,
		Now: d.Now, Wall: time.Now, OnReport: d.Gate.Want, InProcess: transport.InProcess,
	})
	ctx, stop := context.WithCancel(context.Background())
	d.stop, d.finished = stop, ctx.Done()
	d.running.Go(func() { d.Core.Due().Run(ctx, d.Now, d.tick) })
	d.running.Go(func() { transport.Run(ctx, d) })
	return d
}

// Now reads the core's clock. It starts above zero, which stands for "never".
func (d *Driver) Now() time.Duration { return time.Since(d.epoch) + time.Second }

// KeyMemory returns the bytes that the process spends on this agent's keys, and their budget.
func (d *Driver) KeyMemory() (used, size int64) {
	used, size = d.Core.KeyMemory()
	if d.transport.KeyMemory == nil {
		return used, size
	}
	serverUsed, serverSize := d.transport.KeyMemory()
	return used + serverUsed, size + serverSize
}

// Ready is closed once rules have arrived.
func (d *Driver) Ready() <-chan struct{} { return d.ready }

// Stopped is closed when Close begins.
func (d *Driver) Stopped() <-chan struct{} { return d.stopped }

func (d *Driver) tick() {
	if silent := d.Core.Tick(d.Now()); silent {
		d.endStream(errSilent)
	}
	if d.Core.Rules() == nil || d.lost == d.Core.Lost() {
		return
	}
	d.lost = !d.lost
	if d.lost {
		d.stopIfClosing()
		d.log.Warn("no leader answers in time; outage policies apply", zap.Duration("round_trip", d.Core.RoundTrip()))
	} else {
		d.log.Info("a leader answers again")
	}
}

// stopIfClosing spares Close the wait for a leader that is gone.
func (d *Driver) stopIfClosing() {
	select {
	case <-d.stopped:
		d.stop()
	default:
	}
}

// endStream ends the current stream, if there is one.
func (d *Driver) endStream(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.end != nil {
		d.end(cause)
	}
}

// Session uses one stream until it fails or ctx ends.
func (d *Driver) Session(ctx context.Context, stream uplink.Stream) error {
	d.Standing.Accepted()
	ctx, end := context.WithCancelCause(ctx)
	d.mu.Lock()
	d.end = end
	d.mu.Unlock()

	var helpers sync.WaitGroup
	helpers.Go(func() { d.send(ctx, stream) })
	helpers.Go(func() {
		<-ctx.Done()
		stream.Close()
	})
	end(d.receive(stream))
	helpers.Wait()
	d.Core.Disconnected(d.Now())
	if d.Core.Closed() {
		d.stop()
	}
	return context.Cause(ctx)
}

func (d *Driver) receive(stream uplink.Stream) error {
	for {
		update, err := stream.Recv()
		if err != nil {
			return err
		}
		first := d.Core.Rules() == nil
		d.Gate.Hold()
		err = d.Core.Apply(d.Now(), &update)
		d.Gate.Release()
		if err != nil {
			return err
		}
		if d.Core.Closed() {
			return nil
		}
		if first && d.Core.Rules() != nil {
			close(d.ready)
		}
	}
}

// send leaves errors to the receiver, which gets the stream's real status.
func (d *Driver) send(ctx context.Context, stream uplink.Stream) {
	for d.Gate.Wait(ctx.Done()) {
		for {
			report, ok := d.Core.NextReport(d.Now())
			if !ok {
				break
			}
			if stream.Send(&report) != nil {
				return
			}
			if d.Gate.Held() {
				d.Gate.Want()
				break
			}
		}
	}
}

// Close returns the agent's shares, if a server can be told, and stops.
func (d *Driver) Close() {
	d.closeOnce.Do(func() {
		close(d.stopped)
		d.Core.Close(d.Now())
		if d.Core.Rules() != nil && !d.Core.Lost() {
			timeout := time.NewTimer(closeTimeout)
			defer timeout.Stop()
			select {
			case <-d.finished:
			case <-timeout.C:
			}
		}
		d.stop()
		d.running.Wait()
	})
}
