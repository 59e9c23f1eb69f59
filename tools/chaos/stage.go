package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/ration-limiter/ration/internal/testkit/fleet"
)

// stage starts fleets, and clears them away.
type stage struct {
	bin             string
	out             io.Writer
	timed, keepLogs bool
}

// withFleet returns what went wrong while use had a new fleet: its error, the
// misses that it reported, and any crash.
func (s stage) withFleet(ctx context.Context, config fleet.Config, use func(*fleet.Fleet, *report) error) error {
	config.Bin, config.Rules = s.bin, rulesYAML
	running, err := fleet.Start(ctx, config)
	if err != nil {
		return err
	}
	report := &report{out: s.out, timed: s.timed}
	err = use(running, report)
	err = errors.Join(errors.Join(report.misses...), err, running.Crashes())
	if s.keepLogs || err != nil && ctx.Err() == nil {
		running.KeepLogs()
		fmt.Fprintln(s.out, "The logs are in", running.Dir)
	}
	return errors.Join(err, running.Close())
}

// script is what is done to a fleet under load.
type script func(context.Context, *run, *report) error

// underLoad plays a script on a new fleet under the usual load, and then audits every call.
func underLoad(play script) func(context.Context, stage) error {
	return func(ctx context.Context, s stage) error {
		config := fleet.Config{Members: 3, Replicas: 3, Daemons: hosts, Cuttable: true}
		return s.withFleet(ctx, config, func(running *fleet.Fleet, report *report) error {
			ctx, disconnect := context.WithCancel(ctx)
			defer disconnect()
			r := &run{fleet: running, timed: s.timed}
			if err := r.connect(ctx); err != nil {
				return err
			}
			r.start(ctx)
			err := play(ctx, r, report)
			r.stop()
			if err != nil {
				return err
			}
			return report.conclude(r)
		})
	}
}
