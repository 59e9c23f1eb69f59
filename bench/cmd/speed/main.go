// Command speed measures Ration beside its peers. It runs itself again as the
// servers that are not programs of their own.
package main

import (
	"github.com/ration-limiter/ration/bench/internal/rig"
	"github.com/ration-limiter/ration/bench/internal/speed"
)

func main() {
	rig.Main("speed", "Measure Ration's speed and accuracy beside its peers.", &struct {
		Measure    speed.Benchmark  `cmd:"" default:"withargs" help:"Run the benchmark. This is the default."`
		Empty      speed.Empty      `cmd:"" hidden:""`
		Delay      rig.Delay        `cmd:"" hidden:""`
		Gubernator speed.Gubernator `cmd:"" hidden:""`
	}{})
}
