// Command scale measures one leader at size.
package main

import (
	"github.com/alecthomas/kong"

	"github.com/ration-limiter/ration/bench/internal/rig"
	"github.com/ration-limiter/ration/bench/internal/scale"
)

type commands struct {
	scale.Settings

	Size     scale.Size     `cmd:"" default:"withargs" help:"A fleet at three sizes, and a failover at each. This is the default."`
	Herd     scale.Herd     `cmd:"" help:"Agents returning together."`
	Asks     scale.Asks     `cmd:"" help:"The most asks a second, on one core and on two."`
	Overload scale.Overload `cmd:"" help:"Up to ten times the asks that the leader can serve."`
	Agents   scale.Agents   `cmd:"" help:"The most agents in 1 GiB."`
	Keys     scale.Keys     `cmd:"" help:"The most keys in 1 GiB."`
	Churn    scale.Churn    `cmd:"" help:"Memory while keys come and go."`
	Etcd     scale.Etcd     `cmd:"" help:"etcd's size with a million slow keys."`
	Idle     scale.Idle     `cmd:"" help:"The cost of an idle daemon."`
}

func main() {
	var c commands
	rig.Main("scale", "Measure one Ration leader at size.", &c, kong.Bind(&c.Settings))
}
