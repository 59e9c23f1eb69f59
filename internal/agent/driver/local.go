package driver

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/rules"
)

// Local returns a transport to a ledger of the agent's own, with no network.
// The ledger has a budget of keyBytes.
func Local(set *rules.Set, keyBytes int64) Transport {
	var running atomic.Pointer[ledger.Ledger]
	keyMemory := func() (used, size int64) {
		if own := running.Load(); own != nil {
			return own.KeyMemory()
		}
		return 0, keyBytes
	}
	return Transport{InProcess: true, KeyMemory: keyMemory, Run: func(ctx context.Context, d *Driver) {
		own := ledger.New(d.Now(), time.Now(), ledger.Config{Term: 1, Rules: set, Shards: 1, KeyBytes: keyBytes, InProcess: true})
		running.Store(own)
		var ticking sync.WaitGroup
		defer ticking.Wait()
		ticking.Go(func() { own.Due().Run(ctx, d.Now, func() { own.Tick(d.Now(), time.Now()) }) })
		for ctx.Err() == nil {
			if pipe, err := NewPipe(ctx, own, d.Now, d.Hello); err == nil {
				_ = d.Session(ctx, pipe) // It ends only on Close or after a freeze.
			}
		}
	}}
}
