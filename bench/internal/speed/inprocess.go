package speed

import (
	"context"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/sethvargo/go-limiter/memorystore"
	xrate "golang.org/x/time/rate"
	tsrate "tailscale.com/tstime/rate"

	"github.com/ration-limiter/ration/bench/internal/rig"
)

// The two one-bucket peers get their keys from xsync, the fastest ordinary map.

var tailscale = contender{"Tailscale tstime/rate", peer, func(_ context.Context, _ *rig.Rig, w work) (subject, error) {
	limiters := xsync.NewMap[string, *tsrate.Limiter]()
	return subject{decide: func(keys []string) (admitted int, _ error) {
		for _, key := range keys {
			limiter, ok := limiters.Load(key)
			if !ok {
				limiter, _ = limiters.LoadOrStore(key, tsrate.NewLimiter(tsrate.Limit(w.limit.perSecond()), w.limit.count))
			}
			if limiter.Allow() {
				admitted++
			}
		}
		return admitted, nil
	}}, nil
}}

var xTimeRate = contender{"x/time/rate", peer, func(_ context.Context, _ *rig.Rig, w work) (subject, error) {
	limiters := xsync.NewMap[string, *xrate.Limiter]()
	return subject{decide: func(keys []string) (admitted int, _ error) {
		for _, key := range keys {
			limiter, ok := limiters.Load(key)
			if !ok {
				limiter, _ = limiters.LoadOrStore(key, xrate.NewLimiter(xrate.Limit(w.limit.perSecond()), w.limit.count))
			}
			if limiter.Allow() {
				admitted++
			}
		}
		return admitted, nil
	}}, nil
}}

var goLimiter = contender{"sethvargo/go-limiter", peer, func(ctx context.Context, r *rig.Rig, w work) (subject, error) {
	store, err := memorystore.New(&memorystore.Config{Tokens: uint64(w.limit.count), Interval: w.limit.period})
	if err != nil {
		return subject{}, err
	}
	r.Defer(func() { _ = store.Close(ctx) })
	return subject{decide: func(keys []string) (admitted int, _ error) {
		for _, key := range keys {
			_, _, _, ok, err := store.Take(context.Background(), key)
			if err != nil {
				return admitted, err
			}
			if ok {
				admitted++
			}
		}
		return admitted, nil
	}}, nil
}}

var counter = contender{"A look-up and an atomic add", floor, func(context.Context, *rig.Rig, work) (subject, error) {
	counters := xsync.NewMap[string, *atomic.Int64]()
	return subject{decide: func(keys []string) (int, error) {
		for _, key := range keys {
			count, ok := counters.Load(key)
			if !ok {
				count, _ = counters.LoadOrStore(key, new(atomic.Int64))
			}
			count.Add(1)
		}
		return len(keys), nil
	}}, nil
}}
