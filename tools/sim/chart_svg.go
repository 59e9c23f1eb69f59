package main

import (
	_ "embed"
	"fmt"
	"io"
	"math"
	"strconv"
	"text/template"
)

//go:embed chart.svg.tmpl
var chartTemplate string

// curve is one burst's local share at each number of hosts.
type curve struct {
	burst int
	local []float64
}

// The plot's edges, in the template's units.
const (
	plotLeft   = 60
	plotRight  = 620
	plotTop    = 50
	plotBottom = 290
	legendStep = 24
)

// pens show on white and on black. The dashes tell apart lines that overlap.
var pens = []pen{{"#2f81f7", "none"}, {"#d9730d", "9 5"}, {"#1f9d6b", "2 5"}, {"#b45fd6", "12 4 2 4"}}

type pen struct{ Color, Dashes string }

type point struct{ X, Y int }

// label is a text at a position along an axis.
type label struct {
	At   int
	Text string
}

type line struct {
	Pen    pen
	Legend label
	Points []point
}

// picture is what the template draws.
type picture struct {
	Left, Right    int
	XTicks, YTicks []label
	Lines          []line
}

// drawChart writes SVG. The hosts ascend, and their scale is logarithmic.
func drawChart(out io.Writer, hosts []int, curves []curve) error {
	fewest := float64(hosts[0])
	most := float64(hosts[len(hosts)-1])
	p := picture{Left: plotLeft, Right: plotRight}
	for _, count := range hosts {
		part := math.Log(float64(count)/fewest) / math.Log(most/fewest)
		p.XTicks = append(p.XTicks, label{along(plotLeft, plotRight, part), strconv.Itoa(count)})
	}
	for _, part := range []float64{0, 0.25, 0.5, 0.75, 1} {
		p.YTicks = append(p.YTicks, label{along(plotBottom, plotTop, part), fmt.Sprintf("%.0f%%", 100*part)})
	}
	for i, c := range curves {
		l := line{Pen: pens[i%len(pens)], Legend: label{plotTop + i*legendStep, fmt.Sprintf("%d/min", c.burst)}}
		for j, part := range c.local {
			l.Points = append(l.Points, point{p.XTicks[j].At, along(plotBottom, plotTop, part)})
		}
		p.Lines = append(p.Lines, l)
	}
	svg, err := template.New("chart").Parse(chartTemplate)
	if err != nil {
		return err
	}
	return svg.Execute(out, p)
}

// along returns the position that lies a part of the way from one edge to another.
func along(from, to int, part float64) int { return from + int(math.Round(part*float64(to-from))) }
