package speed

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/ration-limiter/ration/bench/internal/report"
	"github.com/ration-limiter/ration/bench/internal/rig"
)

// Benchmark is the command that measures.
type Benchmark struct {
	rig.Flags
	report.Output
	Quick bool           `help:"Only the rows with a target, and shorter turns."`
	Rows  *regexp.Regexp `placeholder:"REGEXP" help:"Only the rows whose whole name matches, such as 'everyday.*' or 'busy|quiet.*'. The accuracy table is named accuracy."`
	List  bool           `help:"List the rows and stop."`
	Alone bool           `help:"Leave out the peers and floors."`
	Turns uint           `help:"Turns for each contender (default 5; 3 if quick or without a target)."`
	Turn  time.Duration  `help:"Length of a turn (default 600ms; 300ms if quick; three times that for everyday traffic)."`
}

const (
	page          = "performance.md"
	profileLength = 3 * time.Second
)

func (b *Benchmark) wants(id string, inQuick bool) bool {
	if b.Rows != nil {
		b.Rows.Longest()
		return b.Rows.FindString(id) == id
	}
	return inQuick || !b.Quick
}

// Run measures the chosen rows and prints the tables.
func (b *Benchmark) Run(ctx context.Context) error {
	chosen := slices.DeleteFunc(rows(), func(r row) bool { return !b.wants(r.id, r.hasTarget()) })
	accuracy := b.wants("accuracy", true)
	switch {
	case b.List:
		for _, r := range chosen {
			fmt.Printf("%-21s %s\n", r.id, r.title)
		}
		return nil
	case len(chosen) == 0 && !accuracy:
		return errors.New("no row has such a name; --list shows them")
	}
	var all findings
	for i, r := range chosen {
		rig.Progress("[%d/%d] %s: %s", i+1, len(chosen), r.id, r.title)
		results, err := b.measure(ctx, r)
		if err != nil {
			return fmt.Errorf("%s: %w", r.id, err)
		}
		all.add(r, results)
	}
	if accuracy {
		if err := b.accuracy(ctx); err != nil {
			return fmt.Errorf("accuracy: %w", err)
		}
	}
	return all.publish(b.Output)
}

// measure starts each of a row's contenders afresh, and has them take turns.
func (b *Benchmark) measure(ctx context.Context, r row) ([]result, error) {
	keys := r.work.sequence()
	var runners []*runner
	for _, c := range r.contenders {
		if b.Alone && c.role != ration {
			continue
		}
		own, err := rig.New(b.Flags)
		if err != nil {
			return nil, err
		}
		defer own.Close()
		run := &runner{contender: c, rig: own, work: r.work, keys: keys}
		switch err := run.prepare(ctx); {
		case errors.Is(err, errNoRedis):
			rig.Progress("    %s is left out: %v", c.name, err)
		case err != nil:
			return nil, fmt.Errorf("%s: %w", c.name, err)
		default:
			runners = append(runners, run)
		}
	}
	turns, length := b.schedule(r)
	for range turns {
		for _, run := range runners {
			if err := run.turn(ctx, length); err != nil {
				return nil, fmt.Errorf("%s: %w", run.name, err)
			}
		}
	}
	results := make([]result, len(runners))
	for i, run := range runners {
		results[i] = run.result()
	}
	if b.Profile == "" {
		return results, nil
	}
	if err := runners[0].warm(ctx); err != nil {
		return nil, err
	}
	return results, runners[0].rig.Profiled(ctx, r.id, profileLength, func() error {
		_, err := runners[0].load(ctx, r.work.callers, profileLength)
		return err
	})
}

func (r *runner) prepare(ctx context.Context) (err error) {
	if r.subject, err = r.start(ctx, r.rig, r.work); err != nil {
		return err
	}
	if r.work.optimistic && !r.work.zipf {
		return r.fill(ctx)
	}
	if r.work.crowd && r.role == ration {
		_, err = r.load(ctx, r.work.callers, everydayWarmUp)
		return err
	}
	if r.work.everyday {
		if _, err := r.load(ctx, r.work.callers, everydayWarmUp); err != nil {
			return err
		}
		return r.drain(ctx)
	}
	if r.role == ration && !r.work.quiet {
		// Shares take a few intervals to follow a load that starts from nothing.
		_, err = r.load(ctx, r.work.callers, time.Second)
	}
	return err
}

func (b *Benchmark) schedule(r row) (turns uint, length time.Duration) {
	turns, length = 5, 600*time.Millisecond
	if b.Quick || !r.hasTarget() {
		turns = 3
	}
	if b.Quick {
		length /= 2
	}
	if r.work.everyday {
		// A turn starts from rest, so it must span many reports.
		length *= 3
	}
	if b.Turns > 0 {
		turns = b.Turns
	}
	if b.Turn > 0 {
		length = max(b.Turn, time.Millisecond)
	}
	return turns, length
}
