package driver

import (
	"context"
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/rules"
)

// Local returns a transport to a ledger of the agent's own, with no network.
func Local(set *rules.Set) Transport {
	return Transport{InProcess: true, Run: func(ctx context.Context, d *Driver) {
		own := ledger.New(d.Now(), time.Now(), ledger.Config{Term: 1, Rules: set, Shards: 1, InProcess: true})
		var running sync.WaitGroup
		defer running.Wait()
		running.Go(func() { own.Due().Run(ctx, d.Now, func() { own.Tick(d.Now(), time.Now()) }) })
		for ctx.Err() == nil {
			if pipe, err := NewPipe(ctx, own, d.Now, d.Hello); err == nil {
				_ = d.Session(ctx, pipe) // It ends only on Close or after a freeze.
			}
		}
	}}
}
