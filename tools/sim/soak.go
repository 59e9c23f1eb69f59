package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ration-limiter/ration/internal/sim"
)

type soak struct {
	From      uint64 `help:"The first seed."`
	Seeds     uint64 `default:"100000" help:"The number of seeds."`
	Every     uint64 `default:"1" help:"The step from seed to seed. From 1, a step of 4 gives the trials with many keys."`
	KeepGoing bool   `help:"Go on past failures, and list their seeds at the end."`
}

const (
	progressEvery = 5000
	// gcPercent is high because a trial's heap is tiny, and collecting it at the
	// usual pace is most of the work.
	gcPercent = 1600
)

// Run prints each failure as it is found.
func (s soak) Run() error {
	if s.Seeds == 0 {
		return errors.New("--seeds must be at least 1")
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	failed := s.failures(func(seed uint64) error { return sim.Trial(seed, nil) })
	if len(failed) > 0 {
		return fmt.Errorf("these seeds fail: %v\nrun one again with: make replay SEED=%d", failed, failed[0])
	}
	fmt.Printf("seeds %d to %d are clean\n", s.From, s.From+(s.Seeds-1)*max(s.Every, 1))
	return nil
}

// failures runs the trials on every core, and returns the seeds that fail, in order.
func (s soak) failures(trial func(seed uint64) error) (failed []uint64) {
	var begun atomic.Uint64
	var stop atomic.Bool
	var mu sync.Mutex
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := begun.Add(1); n <= s.Seeds && !stop.Load(); n = begun.Add(1) {
				seed := s.From + (n-1)*max(s.Every, 1)
				if err := survive(trial, seed); err != nil {
					stop.Store(!s.KeepGoing)
					mu.Lock()
					failed = append(failed, seed)
					mu.Unlock()
					fmt.Println(err)
				}
				if n%progressEvery == 0 {
					fmt.Printf("%d of %d\n", n, s.Seeds)
				}
			}
		})
	}
	workers.Wait()
	slices.Sort(failed)
	return failed
}

// survive makes a panic a failure, so that its seed is known.
func survive(trial func(seed uint64) error, seed uint64) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("seed %d: panic: %v", seed, cause)
		}
	}()
	return trial(seed)
}

type replay struct {
	Seed uint64 `arg:"" help:"The trial's seed."`
}

// Run narrates the trial.
func (r replay) Run() error { return sim.Trial(r.Seed, os.Stdout) }
