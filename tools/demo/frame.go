package main

import (
	"fmt"
	"io"
	"time"

	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/internal/testkit/offer"
)

// rateWindow is the span over which a frame's rates are counted.
const rateWindow = time.Second

// rates are in calls a second.
type rates struct{ demand, share, admitted float64 }

// frame is the state of the fleet at one moment.
type frame struct {
	at            time.Duration
	title, leader string
	hosts         [hosts]rates
	sharesKnown   bool
}

// count takes the calls of the last rateWindow.
func (f *frame) count(calls []offer.Call) {
	each := 1 / min(f.at, rateWindow).Seconds()
	for _, call := range calls {
		if call.Returned > f.at {
			return
		}
		if f.hosts[call.Host].demand += each; call.Allowed {
			f.hosts[call.Host].admitted += each
		}
	}
}

func (f *frame) total() (sum rates) {
	for _, host := range f.hosts {
		sum = rates{sum.demand + host.demand, sum.share + host.share, sum.admitted + host.admitted}
	}
	return sum
}

func (f *frame) share(r rates) string {
	if !f.sharesKnown {
		return "?"
	}
	return fmt.Sprintf("%.0f", r.share)
}

// summarize checks every admission against the limit, and fails if the promise was broken.
func summarize(out io.Writer, calls []offer.Call) error {
	var exact []envelope.Admission
	var admitted, outages int
	for _, call := range calls {
		if call.Err != nil {
			return fmt.Errorf("a call failed: %w", call.Err)
		}
		if call.Outage {
			outages++
		}
		if call.Allowed {
			if admitted++; !call.Outage {
				exact = append(exact, call.Admission())
			}
		}
	}
	if span := envelope.Bucket(exact, limit, burst); span.Over() {
		return fmt.Errorf("the limit was broken: %v", span)
	}
	which := "admissions"
	if admitted > len(exact) {
		which = "the other admissions"
	}
	_, err := fmt.Fprintf(out, "\n%d calls: %d admitted, none failed, %d decided by an outage policy.\nIn no span of time did %s exceed %d + %d × its seconds.\n",
		len(calls), admitted, outages, which, burst, limit)
	return err
}
