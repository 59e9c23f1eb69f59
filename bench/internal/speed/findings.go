package speed

import (
	"errors"
	"fmt"

	"github.com/ration-limiter/ration/bench/internal/report"
	"github.com/ration-limiter/ration/bench/internal/rig"
)

// findings gathers the rows' results.
type findings struct {
	everyday report.Table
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
		if r.work.everyday {
			f.everyday.Add(append([]string{id}, result.everydayCells()...)...)
		}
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
		asked = percent(r.asked)
	}
	return []string{
		r.name, report.PerSecond(throughput.of(r)), report.Nanoseconds(r.median), report.Nanoseconds(r.p99),
		report.Nanoseconds(r.callerCPU), report.Nanoseconds(r.serverCPU), fmt.Sprintf("%.2f", r.allocations), memory, asked,
	}
}

func percent(part float64) string { return fmt.Sprintf("%.2f%%", 100*part) }

var everydayHeading = []string{
	"Row", "Contender", "Calls", "CPU a call", "Median", "p99", "Decided locally", "Admitted", "Refused", "Outage",
}

func (r result) everydayCells() []string {
	all := r.totals
	share := func(calls int64) string { return percent(float64(calls) / float64(all.calls)) }
	var local, outage string
	if r.tallied {
		local = share(all.calls - all.asked)
		outage = fmt.Sprint(all.outage)
	}
	return []string{
		r.name, report.PerSecond(throughput.of(r)), report.Nanoseconds(r.cpu), report.Nanoseconds(r.median), report.Nanoseconds(r.p99),
		local, share(all.admitted), fmt.Sprint(all.calls - all.admitted), outage,
	}
}

// publish fails if a row did not do what it says, but not for a missed target.
func (f *findings) publish(out report.Output) error {
	heading := []string{"Work", "Measure", "Ration", "Against", "Its figure", "Ratio", "Target", "Result"}
	targets, others := report.Table{heading}, report.Table{heading[:6]}
	var bars []report.Bar
	for _, v := range f.verdicts {
		if v.row.hasTarget() {
			if !v.absolute && !v.uncharted && v.peer.role == peer {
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
	everyday := append(report.Table{everydayHeading}, f.everyday...)
	return errors.Join(
		out.Publish(page, "everyday", everyday),
		out.Publish(page, "details", details), out.Publish(page, "others", others), out.Publish(page, "targets", targets),
		out.Chart("speed", "Ration's speed as a multiple of the peer's", times, bars), errors.Join(f.flaws...),
	)
}
