package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/internal/testkit/offer"
	"github.com/ration-limiter/ration/rules"
)

const (
	// leastKept is the part of their throughput that surviving hosts must keep.
	leastKept = 0.99

	columns = "%-8v  %-34s %9v %7v %7v %7v %8v %5v\n"
)

// report prints each outcome as it comes, and collects what fell short.
type report struct {
	out io.Writer
	// timed holds failures to the targets that depend on the machine's speed.
	timed  bool
	misses []error
}

func (r *report) header() {
	fmt.Fprint(r.out, `
Gap: the longest that a surviving host went without an exact answer from a leader.
Over, Under: what those hosts admitted of a key over its limit and of one under it, against before.
Outage: their decisions under an outage policy. Left: of 1000/day, after 900 were spent.

`)
	fmt.Fprintf(r.out, columns, "Time", "Failure", "Gap", "Target", "Over", "Under", "Outage", "Left")
}

func (r *report) row(f failure, o outcome) {
	target := "-"
	if r.timed && f.within > 0 {
		target = f.within.String()
	}
	if err := f.judge(o, r.timed); err != nil {
		r.misses = append(r.misses, err)
	}
	fmt.Fprintf(r.out, columns, o.struck.Format(time.TimeOnly), f.title, o.gap.Round(time.Millisecond), target,
		percent(o.over), percent(o.under), o.outages, o.left)
}

// expect prints what a drill measured beside what it wanted, and notes a miss.
func (r *report) expect(met bool, format string, figures ...any) {
	verdict := "ok"
	if !met {
		verdict = "MISSED"
		r.misses = append(r.misses, fmt.Errorf(format, figures...))
	}
	fmt.Fprintf(r.out, "  %-7s %s\n", verdict, fmt.Sprintf(format, figures...))
}

func percent(part float64) string {
	if math.IsNaN(part) {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100*part)
}

// judge says how an outcome falls short, or returns nil.
func (f failure) judge(o outcome, timed bool) error {
	var misses []error
	miss := func(text string) { misses = append(misses, fmt.Errorf("%s: %s", f.name, text)) }
	if o.left > dailyLeft || o.left < dailyLeft-o.held {
		miss(fmt.Sprintf("the daily key had %d left, not %d (%d were in shares that expired)", o.left, dailyLeft, o.held))
	}
	if timed && f.within > 0 {
		if o.gap > f.within {
			miss(fmt.Sprintf("the failover took %v, more than %v", o.gap.Round(time.Millisecond), f.within))
		}
		if kept := min(o.over, o.under); !(kept >= leastKept) {
			miss(fmt.Sprintf("surviving hosts admitted %s of what they did before, less than %s", percent(kept), percent(leastKept)))
		}
		if f.seamless && o.outages > 0 {
			miss(fmt.Sprintf("an outage policy made %d decisions", o.outages))
		}
	}
	return errors.Join(misses...)
}

// conclude checks every call of the run, which must have ended.
func (r *report) conclude(ended *run) error {
	set, err := rules.Parse([]byte(rulesYAML))
	if err != nil {
		return err
	}
	fmt.Fprintln(r.out)
	for _, log := range ended.logs {
		r.misses = append(r.misses, audit(r.out, set.Get(log.Rule), log.Since(0), ended))
	}
	return nil
}

// audit checks that none of a rule's calls failed, and that its admissions are
// inside the envelope. Only those flagged under the local policy may be outside.
func audit(out io.Writer, rule *rules.Rule, calls []offer.Call, r *run) error {
	exact := map[string][]envelope.Admission{}
	var admitted, flagged, excused, failed int
	var firstFailure error
	for _, call := range calls {
		switch {
		case call.Err != nil && r.excused(call):
			excused++
		case call.Err != nil:
			if failed++; firstFailure == nil {
				firstFailure = fmt.Errorf("rule %s: a call through door %d failed at %s: %w",
					rule.Name, call.Host, r.epoch.Add(call.Returned).Format(time.StampMilli), call.Err)
			}
		case call.Allowed && call.Outage && rule.OnOutage == rules.Local:
			admitted, flagged = admitted+1, flagged+1
		case call.Allowed:
			admitted, exact[call.Key] = admitted+1, append(exact[call.Key], call.Admission())
		}
	}
	var worst envelope.Span
	for _, admissions := range exact {
		if span := envelope.Worst(admissions, rule.Limit, 0); span.Excess > worst.Excess {
			worst = span
		}
	}
	fmt.Fprintf(out, "%-8s %7d calls, %6d admitted (%d in an outage), %.0f over the limit, %d failed (and %d to a daemon that was down)\n",
		rule.Name+":", len(calls), admitted, flagged, worst.Excess, failed, excused)
	if worst.Over() {
		return errors.Join(firstFailure, fmt.Errorf("rule %s, counting from %s: %v", rule.Name, r.epoch.Format(time.StampMilli), worst))
	}
	return firstFailure
}
