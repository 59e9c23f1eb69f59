package schedule

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/base/wake"
)

// Due is when a core next has work that only time brings. It is safe for concurrent use.
type Due struct {
	at    atomic.Int64
	moved wake.Signal
}

// NewDue returns a Due that is set to at.
func NewDue(at time.Duration) *Due {
	d := &Due{moved: wake.New()}
	d.at.Store(int64(at))
	return d
}

// At returns the time.
func (d *Due) At() time.Duration { return time.Duration(d.at.Load()) }

// Clear sets the time to never. A core does so as it begins the work that is due.
func (d *Due) Clear() { d.at.Store(math.MaxInt64) }

// By moves the time to at if that is earlier. It does not block.
func (d *Due) By(at time.Duration) {
	for due := d.at.Load(); int64(at) < due; due = d.at.Load() {
		if d.at.CompareAndSwap(due, int64(at)) {
			d.moved.Send()
		}
	}
}

// Run calls tick whenever the time has come, until ctx ends. It is the one loop
// that drives a core in real time. tick must Clear the time.
func (d *Due) Run(ctx context.Context, now func() time.Duration, tick func()) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.moved:
		case <-timer.C:
		}
		if now() >= d.At() {
			tick()
		}
		timer.Reset(d.At() - now())
	}
}
