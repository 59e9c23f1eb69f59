package speed

import (
	"fmt"

	"github.com/ration-limiter/ration/bench/internal/report"
)

// measure is one figure of a result.
type measure struct {
	name string
	of   func(result) float64
	show func(float64) string
	// more is better; otherwise less is.
	more bool
	// absolute bounds apply to Ration's own figure, not to a ratio.
	absolute bool
	// uncharted measures are not a speed, or would dwarf the other bars.
	uncharted bool
}

var (
	timePerCall   = measure{name: "time", of: func(r result) float64 { return r.time }, show: report.Nanoseconds}
	medianLatency = measure{name: "median", of: func(r result) float64 { return r.median }, show: report.Nanoseconds}
	heapPerKey    = measure{name: "memory a key", of: func(r result) float64 { return r.heapPerKey }, show: report.Bytes, uncharted: true}
	p99Latency    = measure{name: "99th percentile", of: func(r result) float64 { return r.p99 }, show: report.Nanoseconds, uncharted: true}
	cpuPerCall    = measure{name: "CPU a call", of: func(r result) float64 { return r.cpu }, show: report.Nanoseconds, uncharted: true}
	throughput    = measure{name: "throughput", of: func(r result) float64 { return 1e9 / r.time }, show: report.PerSecond, more: true}
	// allocations counts the whole process's, the reports' among them, so it is never quite zero.
	allocations = measure{
		name: "allocations a call", of: func(r result) float64 { return r.allocations }, absolute: true,
		show: func(n float64) string { return fmt.Sprintf("%.4f", n) },
	}
)

// comparison sets Ration's figure against another's.
type comparison struct {
	measure
	// against names a contender. The default is the peer that does best.
	against string
	// bound, if set, is the worst ratio that meets the target.
	bound float64
}

// rival returns the result to compare with, unless it is missing.
func (c comparison) rival(results []result) (best result, found bool) {
	for _, r := range results {
		if r.name == c.against {
			return r, true
		}
		if c.against == "" && r.role == peer && (!found || c.of(r) > c.of(best) == c.more) {
			best, found = r, true
		}
	}
	return best, found
}

// verdict is a comparison that has been made.
type verdict struct {
	comparison
	row       row
	own, peer result
	// flaw is set if the calls were not what the row says.
	flaw error
}

func (v verdict) ratio() float64 {
	if v.absolute {
		return v.of(v.own)
	}
	return v.of(v.own) / v.of(v.peer)
}

// lead is how many times better Ration does.
func (v verdict) lead() float64 {
	if v.more {
		return v.ratio()
	}
	return 1 / v.ratio()
}

func (v verdict) outcome() string {
	switch {
	case v.flaw != nil:
		return "void: " + v.flaw.Error()
	case v.bound == 0:
		return ""
	case v.more && v.ratio() >= v.bound, !v.more && v.ratio() <= v.bound:
		return "met"
	}
	return "**missed**"
}

func times(ratio float64) string {
	if ratio < 0.1 {
		return fmt.Sprintf("%.3f×", ratio)
	}
	return fmt.Sprintf("%.2f×", ratio)
}

func (v verdict) cells() []string {
	sign, target := "≤", ""
	if v.more {
		sign = "≥"
	}
	if v.absolute {
		return []string{v.row.title, v.name, v.show(v.ratio()), "", "", "", fmt.Sprint(sign, " ", v.bound), v.outcome()}
	}
	if v.bound != 0 {
		target = fmt.Sprintf("%s %v×", sign, v.bound)
	}
	return []string{
		v.row.title, v.name, v.show(v.of(v.own)), v.peer.name, v.show(v.of(v.peer)), times(v.ratio()), target, v.outcome(),
	}
}
