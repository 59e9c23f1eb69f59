// Command sim runs the simulator: the accuracy tables and the fault trials.
package main

import "github.com/alecthomas/kong"

func main() {
	var cli struct {
		Accuracy    accuracy    `cmd:"" help:"Print the everyday table, then the accuracy table beside four baselines."`
		Everyday    everyday    `cmd:"" help:"Print how much everyday traffic is decided locally."`
		Chart       chart       `cmd:"" help:"Draw the local share against the number of hosts, as SVG."`
		SmallLimits smallLimits `cmd:"" help:"Print the worst accuracy under short overloads of small limits."`
		Soak        soak        `cmd:"" help:"Run fault trials, one for each seed."`
		Replay      replay      `cmd:"" help:"Run one fault trial and tell what happens in it."`
	}
	command := kong.Parse(&cli, kong.Name("sim"))
	command.FatalIfErrorf(command.Run())
}
