// Package offer makes a load's calls on the real clock, and records them.
package offer

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/sim"
	"github.com/ration-limiter/ration/internal/sim/envelope"
)

const (
	// callTimeout turns a call that hangs into an error.
	callTimeout = 10 * time.Second
	// maxInFlight holds a load back, instead of growing without end, when calls hang.
	maxInFlight = 20_000
)

// Door is a way to get decisions: the library, the client or HTTP.
type Door interface {
	AllowAll(ctx context.Context, checks ...agent.Check) (agent.Decision, error)
}

// Call is a call that has returned. Its At is when it was really made, and its
// Host the index of its door.
type Call struct {
	sim.Arrival
	Returned        time.Duration
	Allowed, Outage bool
	Err             error
}

// Exact reports whether the call was decided, and not by an outage policy.
func (c Call) Exact() bool { return c.Err == nil && !c.Outage }

// Admission returns the call as the envelope's checker takes it.
func (c Call) Admission() envelope.Admission {
	return envelope.Admission{Call: c.At, Return: c.Returned, Cost: c.Cost}
}

// Log is the record of one rule's calls. It is safe for concurrent use.
type Log struct {
	Rule string
	// Epoch is the zero of its times.
	Epoch time.Time

	mu    sync.Mutex
	calls []Call // in order of return
}

// Offer makes each call at its time, counted from now, whether or not earlier
// ones have returned. When the arrivals or ctx end, it waits for those in flight.
func (l *Log) Offer(ctx context.Context, doors []Door, arrivals iter.Seq[sim.Arrival]) {
	var calling sync.WaitGroup
	defer calling.Wait()
	inFlight, began := make(chan struct{}, maxInFlight), time.Now()
	for arrival := range arrivals {
		if wait := arrival.At - time.Since(began); wait > 0 {
			select {
			case <-time.After(wait):
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return
		}
		inFlight <- struct{}{}
		calling.Go(func() {
			l.call(context.WithoutCancel(ctx), doors[arrival.Host], Call{Arrival: arrival})
			<-inFlight
		})
	}
}

func (l *Log) call(ctx context.Context, door Door, call Call) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	call.At = time.Since(l.Epoch)
	decision, err := door.AllowAll(ctx, agent.Check{Rule: l.Rule, Key: call.Key, Cost: call.Cost})
	call.Allowed, call.Outage, call.Err = decision.Allowed && err == nil, decision.Outage, err
	l.mu.Lock()
	defer l.mu.Unlock()
	call.Returned = time.Since(l.Epoch)
	l.calls = append(l.calls, call)
}

// Since returns the calls that have returned at or after a time, in order of
// return. The caller must not change them.
func (l *Log) Since(from time.Duration) []Call {
	l.mu.Lock()
	defer l.mu.Unlock()
	i, _ := slices.BinarySearchFunc(l.calls, from, func(c Call, t time.Duration) int { return cmp.Compare(c.Returned, t) })
	return slices.Clip(l.calls[i:])
}
