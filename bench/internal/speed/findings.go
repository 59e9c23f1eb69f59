package speed

import (
	"errors"
	"fmt"

	"github.com/ration-limiter/ration/bench/internal/report"
	"github.com/ration-limiter/ration/bench/internal/rig"
)

// findings gathers the rows' results.
type findings struct {
	details  report.Table
	verdicts []verdict
	flaws    []error
}

func (f *findings) add(r row, results []result) {
	var flaw error
	for i, result := range results {
		if err := result.verify(r.work); err != nil {
			flaw = err
			f.flaws = append(f.flaws, fmt.Errorf("%s is void: %w", r.id, err))
		}
		cells := result.cells()
		rig.Progress("    %-34s %9s a call, CPU %s + %s", result.name, report.Nanoseconds(result.time), cells[4], cells[5])
		id := ""
		if i == 0 {
			id = r.id
		}
		f.details.Add(append([]string{id}, cells...)...)
	}
	for _, c := range r.comparisons {
		if rival, found := c.rival(results); found || c.absolute {
			f.verdicts = append(f.verdicts, verdict{c, r, results[0], rival, flaw})
		}
	}
}

func (r result) cells() []string {
	memory, asked := "", ""
	switch {
	case r.heapPerKey > 0:
		memory = report.Bytes(r.heapPerKey) + " a key"
	case r.resident > 0:
		memory = report.Bytes(float64(r.resident))
	}
	if r.tallied {
		asked = fmt.Sprintf("%.2f%%", 100*r.asked)
	}
	return []string{
		r.name, report.PerSecond(throughput.of(r)), report.Nanoseconds(r.median), report.Nanoseconds(r.p99),
		report.Nanoseconds(r.callerCPU), report.Nanoseconds(r.serverCPU), fmt.Sprintf("%.2f", r.allocations), memory, asked,
	}
}

// publish fails if a row did not do what it says, but not for a missed target.
func (f *findings) publish(out report.Output) error {
	heading := []string{"Work", "Measure", "Ration", "Against", "Its figure", "Ratio", "Target", "Result"}
	targets, others := report.Table{heading}, report.Table{heading[:6]}
	var bars []report.Bar
	for _, v := range f.verdicts {
		if v.row.hasTarget() {
			if !v.absolute && v.name != heapPerKey.name && v.peer.role == peer {
				bars = append(bars, report.Bar{Label: v.row.title + " / " + v.peer.name, Value: v.lead()})
			}
			targets.Add(v.cells()...)
		} else {
			others.Add(v.cells()[:6]...)
		}
	}
	details := append(report.Table{{
		"Row", "Contender", "Calls", "Median", "p99", "Caller's CPU", "Servers' CPU", "Allocations", "Memory", "Asked",
	}}, f.details...)
	return errors.Join(
		out.Publish(page, "details", details), out.Publish(page, "others", others), out.Publish(page, "targets", targets),
		out.Chart("speed", "Ration's speed as a multiple of the peer's", times, bars), errors.Join(f.flaws...),
	)
}
