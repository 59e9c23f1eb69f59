package schedule

import (
	"sync/atomic"
	"time"
)

// Due is when a driver should next call its core. It is safe for concurrent use.
type Due struct{ at atomic.Int64 }

// At returns the time.
func (d *Due) At() time.Duration { return time.Duration(d.at.Load()) }

// Set changes the time, and tells nobody.
func (d *Due) Set(at time.Duration) { d.at.Store(int64(at)) }

// By moves the time to at if that is earlier, and then calls moved.
func (d *Due) By(at time.Duration, moved func()) {
	for due := d.at.Load(); int64(at) < due; due = d.at.Load() {
		if d.at.CompareAndSwap(due, int64(at)) {
			moved()
		}
	}
}
