package main

import (
	"math"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/testkit/offer"
)

// period is a stretch of the run's time.
type period struct{ from, to time.Duration }

func (p period) overlaps(other period) bool { return p.from <= other.to && other.from <= p.to }

// outcome is what callers saw of one failure.
type outcome struct {
	struck time.Time
	// gap is the longest that a surviving host went without an exact answer
	// from a leader; any host, if none survived.
	gap time.Duration
	// over and under are what the surviving hosts admitted of each busy key, as
	// a part of what they did before. They are NaN if no host survived.
	over, under float64
	// outages counts the decisions under an outage policy, on those hosts.
	outages int
	// left is what remained of the daily key, and held how much of it was in shares that expired.
	left, held int
}

func (r *run) measure(before, during period) outcome {
	up := slices.DeleteFunc(allHosts(), func(host int) bool { return r.down(host, during) })
	o := outcome{struck: r.epoch.Add(during.from), over: math.NaN(), under: math.NaN()}
	if len(up) > 0 {
		// An overloaded key should keep its rate. The other should keep admitting
		// the same part of its calls, whose number varies by chance.
		was, is := count(r.over, up, before), count(r.over, up, during)
		o.over = is.admitted / (during.to - during.from).Seconds() / (was.admitted / (before.to - before.from).Seconds())
		was, is = count(r.under, up, before), count(r.under, up, during)
		o.under = is.admitted / is.calls / (was.admitted / was.calls)
	} else {
		up = allHosts()
	}
	for _, log := range r.logs {
		o.outages += count(log, up, during).outages
	}
	for _, host := range up {
		o.gap = max(o.gap, longestGap(r.probe.Since(during.from), host, during))
	}
	return o
}

type counts struct {
	calls, admitted float64
	outages         int
}

func (n counts) refused() int { return int(n.calls - n.admitted) }

// count tallies the calls that were made on some hosts in a period.
func count(log *offer.Log, on []int, p period) (n counts) {
	for _, call := range log.Since(p.from) {
		if call.At < p.from || call.At >= p.to || !slices.Contains(on, call.Host%hosts) {
			continue
		}
		if n.calls++; call.Allowed {
			n.admitted++
		}
		if call.Outage {
			n.outages++
		}
	}
	return n
}

// longestGap returns the longest time in a period without an exact answer
// through a door. The calls are in order of return.
func longestGap(calls []offer.Call, door int, p period) time.Duration {
	var longest time.Duration
	last := p.from
	for _, call := range calls {
		if call.Host == door && call.Exact() && p.from <= call.Returned && call.Returned <= p.to {
			longest, last = max(longest, call.Returned-last), call.Returned
		}
	}
	return max(longest, p.to-last)
}

// excused reports whether a call went to the API of a daemon that was meant to
// be gone. A library's call never is: it must not fail even then.
func (r *run) excused(call offer.Call) bool {
	return call.Host < hosts && r.down(call.Host, period{call.At, call.Returned})
}
