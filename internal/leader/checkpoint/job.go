package checkpoint

import (
	"context"
	"time"

	"github.com/ration-limiter/ration/internal/base/wake"
)

// routineGap is the most time between the starts of two runs that keep up.
const routineGap = time.Second

// job is a write that runs routinely, and sooner when it is wanted.
type job struct {
	wanted  wake.Signal
	awaited chan chan struct{}
}

func newJob() job { return job{wake.New(), make(chan chan struct{})} }

// await starts a run without delay and waits for its end.
func (j job) await(ctx context.Context) error {
	done := make(chan struct{})
	select {
	case j.awaited <- done:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// run calls write until it fails or ctx ends. gap batches the wanted runs,
// which bounds etcd's load.
func (j job) run(ctx context.Context, gap time.Duration, write func() error) {
	routine := time.NewTicker(routineGap)
	defer routine.Stop()
	var rested <-chan time.Time
	for wanted := j.wanted; ; {
		var done chan struct{}
		select {
		case <-ctx.Done():
			return
		case <-rested:
			wanted = j.wanted
			continue
		case <-wanted:
		case <-routine.C:
		case done = <-j.awaited:
		}
		if write() != nil {
			return
		}
		if done != nil {
			close(done)
		}
		wanted, rested = nil, time.After(gap)
	}
}
