package main

import (
	"bytes"
	"errors"
	"os"
	"slices"

	"github.com/ration-limiter/ration/internal/sim"
)

type chart struct {
	Out    string `required:"" type:"path" placeholder:"FILE" help:"The SVG file to write."`
	Hosts  []int  `default:"2,5,10,20,30,50,100,200" help:"The numbers of hosts."`
	Bursts []int  `default:"20,100,1000" help:"The bursts, one for each line. Each refills in a minute."`
	Seeds  int    `default:"1" help:"The number of seeds for each point, of which the worst is shown."`
}

// Run writes the chart, unless a run is over the envelope or admits too little.
func (c chart) Run() error {
	hosts := slices.Compact(slices.Sorted(slices.Values(c.Hosts)))
	if len(hosts) < 2 || len(c.Bursts) == 0 {
		return errors.New("a chart needs at least two numbers of hosts and one burst")
	}
	var curves []curve
	for _, burst := range c.Bursts {
		local, err := c.localShares(burst, hosts)
		if err != nil {
			return err
		}
		curves = append(curves, curve{burst, local})
	}
	var svg bytes.Buffer
	if err := drawChart(&svg, hosts, curves); err != nil {
		return err
	}
	return os.WriteFile(c.Out, svg.Bytes(), 0o644)
}

func (c chart) localShares(burst int, hosts []int) ([]float64, error) {
	var shares []float64
	for _, count := range hosts {
		worst, err := runRow(sim.EverydayBurst(burst, count), 0, c.Seeds)
		if err != nil {
			return nil, err
		}
		if worst.miss != nil {
			return nil, worst.miss
		}
		shares = append(shares, worst.local)
	}
	return shares, nil
}
