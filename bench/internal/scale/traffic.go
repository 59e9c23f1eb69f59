package scale

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/agent"
)

// tally counts how calls ended.
type tally struct {
	// exact calls were admitted, and not by an outage policy.
	calls, admitted, exact atomic.Int64
}

func (t *tally) note(decision agent.Decision, err error) {
	t.calls.Add(1)
	if err == nil && decision.Allowed {
		if t.admitted.Add(1); !decision.Outage {
			t.exact.Add(1)
		}
	}
}

// counts is a tally over some time.
type counts struct{ calls, admitted, exact float64 }

// take returns the counts since it was last called.
func (t *tally) take() counts {
	return counts{float64(t.calls.Swap(0)), float64(t.admitted.Swap(0)), float64(t.exact.Swap(0))}
}

// flow makes calls at a steady rate, whether or not earlier ones have returned.
type flow struct {
	tally
	stop func()
}

const (
	flowStep = 5 * time.Millisecond
	// flowCallers bounds the calls in flight. Those that find no caller are not made.
	flowCallers = 200
)

// startFlow passes each call its number. The flow ends when the site closes, if not before.
func (s *site) startFlow(ctx context.Context, perSecond float64, call func(ctx context.Context, n int) (agent.Decision, error)) *flow {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	f := &flow{stop: func() { cancel(); running.Wait() }}
	s.Defer(f.stop)
	numbers := make(chan int, 1+int(perSecond/10))
	for range min(flowCallers, cap(numbers)) {
		running.Go(func() {
			for n := range numbers {
				f.note(call(ctx, n))
			}
		})
	}
	running.Go(func() {
		defer close(numbers)
		for n, began := 0, time.Now(); ctx.Err() == nil; time.Sleep(flowStep) {
			for due := int(time.Since(began).Seconds() * perSecond); n < due; n++ {
				select {
				case numbers <- n:
				default:
				}
			}
		}
	})
	return f
}
