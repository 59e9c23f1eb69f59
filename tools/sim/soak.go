package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/internal/sim"
)

type soak struct {
	From  uint64 `help:"The first seed."`
	Seeds uint64 `default:"100000" help:"The number of seeds."`
}

const progressEvery = 5000

// Run stops at the first failure.
func (s soak) Run() error {
	debug.SetGCPercent(1600) // A trial's heap is tiny, so collecting it is most of the work.
	var next atomic.Uint64
	group, ctx := errgroup.WithContext(context.Background())
	for range runtime.GOMAXPROCS(0) {
		group.Go(func() error {
			for n := next.Add(1); n <= s.Seeds && ctx.Err() == nil; n = next.Add(1) {
				seed := s.From + n - 1
				if err := sim.Trial(seed, nil); err != nil {
					return fmt.Errorf("%w\nrun it again with: make replay SEED=%d", err, seed)
				}
				if n%progressEvery == 0 {
					fmt.Printf("%d of %d\n", n, s.Seeds)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	fmt.Printf("seeds %d to %d are clean\n", s.From, s.From+s.Seeds-1)
	return nil
}

type replay struct {
	Seed uint64 `arg:"" help:"The trial's seed."`
}

// Run narrates the trial.
func (r replay) Run() error { return sim.Trial(r.Seed, os.Stdout) }
