package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/testkit/fleet"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

const (
	mebibyte  = 1 << 20
	memoryCap = 64 * mebibyte
	// floodCallers is enough to fill the client's batches.
	floodCallers = 512
)

// wave is a number of invented keys of one length, each called once.
type wave struct{ keys, length int }

// flood sends each wave at a fleet of its own, since the first would leave the second no room.
func flood(ctx context.Context, s stage) error {
	if runtime.GOOS != "linux" {
		fmt.Fprintln(s.out, "  Not run: only Linux enforces the cap.")
		return nil
	}
	var misses []error
	// Each is more than the leader has room for.
	for _, w := range []wave{{keys: 800_000, length: 36}, {keys: 100_000, length: 1024}} {
		config := fleet.Config{Members: 1, Replicas: 2, Daemons: 1, Memory: memoryCap}
		misses = append(misses, s.withFleet(ctx, config, func(running *fleet.Fleet, report *report) error {
			return w.strike(ctx, running, report)
		}))
	}
	return errors.Join(misses...)
}

func (w wave) strike(ctx context.Context, running *fleet.Fleet, report *report) error {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	leader, successor, daemon := running.Replicas[0], running.Replicas[1], running.Daemons[0]
	doors, err := offer.Clients(ctx, running.Daemons, monthlyRule)
	if err != nil {
		return err
	}
	// Two tenants of the flooded rule. The leader is asked about one, and its successor about the other.
	first, second := purse{doors, monthlyRule, "first"}, purse{doors, monthlyRule, "second"}
	if err := errors.Join(first.spend(ctx, dailySpent), second.spend(ctx, dailySpent)); err != nil {
		return err
	}
	if err := w.send(ctx, running, doors[0]); err != nil {
		return err
	}
	kept, err := leader.Metric(ctx, "ration_leader_keys", monthlyRule)
	if err != nil {
		return err
	}
	report.expect(int(kept) < w.keys, "%d keys of %d bytes filled the leader, which kept %.0f", w.keys, w.length, kept)
	if err := expectLeft(ctx, report, "After the flood", first); err != nil {
		return err
	}
	if err := awaitCheckpoint(ctx, leader); err != nil {
		return err
	}
	if err := errors.Join(expectWithinCap(report, "leader", leader.Process), expectWithinCap(report, "daemon", daemon.Process)); err != nil {
		return err
	}

	// With the daemon's memory gone too, only the checkpoints know the second tenant.
	if err := daemon.Stop(ctx); err != nil {
		return err
	}
	fleet.Kill(leader.Process)
	if err := fleet.Launch(ctx, daemon.Process); err != nil {
		return err
	}
	if err := offer.AwaitExact(ctx, doors, monthlyRule); err != nil {
		return err
	}
	if err := expectLeft(ctx, report, "Under the successor", second); err != nil {
		return err
	}
	loaded, err := successor.Metric(ctx, "ration_leader_keys", monthlyRule)
	if err != nil {
		return err
	}
	report.expect(loaded >= leastKept*kept, "The successor loaded %.0f keys (at least %s of them)", loaded, percent(leastKept))
	return expectWithinCap(report, "successor", successor.Process)
}

// send calls every key, as fast as they are answered. It gives up when a process dies.
func (w wave) send(ctx context.Context, running *fleet.Fleet, door offer.Door) error {
	var sent atomic.Int64
	callers, ctx := errgroup.WithContext(ctx)
	for range floodCallers {
		callers.Go(func() error {
			for n := sent.Add(1); n <= int64(w.keys); n = sent.Add(1) {
				_, err := door.AllowAll(ctx, agent.Check{Rule: monthlyRule, Key: w.key(n), Cost: 1})
				if err != nil {
					return fmt.Errorf("key %d of %d bytes: %w", n, w.length, err)
				}
				if running.Crashes() != nil {
					return fmt.Errorf("a process died at key %d of %d bytes", n, w.length)
				}
			}
			return nil
		})
	}
	return callers.Wait()
}

// key returns random text, which checkpoints cannot compress away.
func (w wave) key(n int64) string {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	random := rand.NewPCG(uint64(n), 0)
	key := make([]byte, w.length)
	for i := range key {
		key[i] = letters[random.Uint64()%uint64(len(letters))]
	}
	return string(key)
}

// awaitCheckpoint waits until etcd has all that the leader knows now.
func awaitCheckpoint(ctx context.Context, leader *fleet.Replica) error {
	since := time.Now()
	return fleet.Await(ctx, "a checkpoint", func(ctx context.Context) error {
		waited := time.Since(since)
		age, err := leader.Metric(ctx, "ration_leader_checkpoint_age_seconds")
		if err == nil && age >= waited.Seconds() {
			return fmt.Errorf("usage of %.1f s ago is not in etcd", age)
		}
		return err
	})
}

func expectLeft(ctx context.Context, report *report, when string, tenant purse) error {
	left, err := tenant.drain(ctx)
	if err == nil {
		report.expect(left == dailyLeft, "%s a tenant who had %d left could spend %d", when, dailyLeft, left)
	}
	return err
}

func expectWithinCap(report *report, role string, process *fleet.Process) error {
	peak, err := process.PeakMemory()
	if err == nil {
		report.expect(peak <= memoryCap, "The %s's peak memory was %d MiB (at most %d)", role, peak/mebibyte, memoryCap/mebibyte)
	}
	return err
}
