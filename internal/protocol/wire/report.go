package wire

import (
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ration-limiter/ration/internal/protocol"
)

func (e *encoder) report(field protowire.Number, report *protocol.Report) {
	start := e.begin(field)
	e.uint(1, report.Seq)
	e.int(2, report.Term)
	e.duration(3, report.Sent)
	e.duration(4, report.Clock)
	e.uint(5, report.Grants)
	e.bool(6, report.Replay)
	e.bool(7, report.Opened)
	e.bool(8, report.Complete)
	e.bool(9, report.Closing)
	for i := range report.Records {
		e.record(10, &report.Records[i])
	}
	for i := range report.Usages {
		e.usage(11, &report.Usages[i])
	}
	for i := range report.Asks {
		e.ask(12, &report.Asks[i])
	}
	for i := range report.Cancels {
		e.cancel(13, &report.Cancels[i])
	}
	e.duration(14, report.Lag)
	e.duration(15, report.Delay)
	e.duration(16, report.Wall)
	e.duration(17, report.RoundTrip)
	for i := range report.Tickets {
		e.ticket(18, &report.Tickets[i])
	}
	for _, inquiry := range report.Inquiries {
		e.inquiry(19, inquiry)
	}
	for i := range report.Draws {
		e.draws(21, &report.Draws[i])
	}
	for i := range report.Subscriptions {
		e.subscription(20, &report.Subscriptions[i])
	}
	e.uint(22, report.Acked)
	e.end(start)
}

// report appends to the slices that it is given.
func (d *decoder) report(data []byte, report *protocol.Report) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			report.Seq = c.uint
		case 2:
			report.Term = c.int()
		case 3:
			report.Sent = c.duration()
		case 4:
			report.Clock = c.duration()
		case 5:
			report.Grants = c.uint
		case 22:
			report.Acked = c.uint
		case 6:
			report.Replay = c.bool()
		case 7:
			report.Opened = c.bool()
		case 8:
			report.Complete = c.bool()
		case 9:
			report.Closing = c.bool()
		case 10:
			d.item()
			report.Records = append(report.Records, d.record(c.bytes))
		case 11:
			d.item()
			report.Usages = append(report.Usages, d.usage(c.bytes))
		case 12:
			if d.parts == nil {
				d.parts = make([]protocol.Part, 0, 1+c.more())
			}
			report.Asks = append(report.Asks, d.ask(c.bytes))
		case 13:
			d.item()
			report.Cancels = append(report.Cancels, d.cancel(c.bytes))
		case 14:
			report.Lag = c.duration()
		case 15:
			report.Delay = c.duration()
		case 16:
			report.Wall = c.duration()
		case 17:
			report.RoundTrip = c.duration()
		case 18:
			d.item()
			report.Tickets = append(report.Tickets, d.ticket(c.bytes))
		case 19:
			d.item()
			report.Inquiries = append(report.Inquiries, d.inquiry(c.bytes))
		case 21:
			d.item()
			report.Draws = append(report.Draws, d.draws(c.bytes))
		case 20:
			d.item()
			report.Subscriptions = append(report.Subscriptions, d.subscription(c.bytes))
		}
	}
}

func (e *encoder) usage(field protowire.Number, usage *protocol.Usage) {
	start := e.begin(field)
	e.key(1, &usage.Key)
	for i := range usage.Charges {
		e.charge(2, &usage.Charges[i])
	}
	e.int(3, usage.InUse)
	e.int(4, usage.Withheld)
	e.duration(5, usage.Keep)
	e.int(6, usage.Lent)
	e.int(16, usage.Stranded)
	e.int(7, usage.Refused)
	e.duration(8, usage.Pause)
	e.int(9, usage.Holds)
	e.duration(10, usage.HoldTime)
	e.share(11, &usage.Held)
	e.int(12, usage.Level)
	e.int(13, usage.Returned)
	e.int(14, usage.Demand)
	e.int(15, usage.Cost)
	e.int(17, usage.Standing)
	e.end(start)
}

func (d *decoder) usage(data []byte) (usage protocol.Usage) {
	first := len(d.charges)
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			usage.Key = d.key(c.bytes)
		case 2:
			d.charges = append(d.charges, d.charge(c.bytes))
			if len(d.charges)-first > protocol.MaxCharges {
				d.fail("too many charges")
			}
		case 3:
			usage.InUse = c.int()
		case 4:
			usage.Withheld = c.int()
		case 5:
			usage.Keep = c.duration()
		case 6:
			usage.Lent = c.int()
		case 16:
			usage.Stranded = c.int()
		case 7:
			usage.Refused = c.int()
		case 8:
			usage.Pause = c.duration()
		case 9:
			usage.Holds = c.int()
		case 10:
			usage.HoldTime = c.duration()
		case 11:
			usage.Held = d.share(c.bytes)
		case 12:
			usage.Level = c.int()
		case 13:
			usage.Returned = c.int()
		case 14:
			usage.Demand = c.int()
		case 15:
			usage.Cost = c.int()
		case 17:
			usage.Standing = c.int()
		}
	}
	if len(d.charges) > first {
		usage.Charges = slices.Clip(d.charges[first:])
	}
	return usage
}

func (e *encoder) charge(field protowire.Number, charge *protocol.Charge) {
	start := e.begin(field)
	e.int(1, charge.Tokens)
	e.duration(2, charge.Age)
	e.uint(3, uint64(charge.Source))
	e.end(start)
}

func (d *decoder) charge(data []byte) (charge protocol.Charge) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			charge.Tokens = c.int()
		case 2:
			charge.Age = c.duration()
		case 3:
			charge.Source = protocol.Source(min(c.uint, math.MaxUint8))
		}
	}
	return charge
}

func (e *encoder) ask(field protowire.Number, ask *protocol.Ask) {
	start := e.begin(field)
	e.uint(1, ask.ID)
	for i := range ask.Parts {
		e.part(2, &ask.Parts[i])
	}
	e.duration(3, ask.Patience)
	e.end(start)
}

func (d *decoder) ask(data []byte) (ask protocol.Ask) {
	first := len(d.parts)
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			ask.ID = c.uint
		case 2:
			d.item()
			d.parts = append(d.parts, d.part(c.bytes))
		case 3:
			ask.Patience = c.duration()
		}
	}
	if ask.Parts = slices.Clip(d.parts[first:]); len(ask.Parts) == 0 {
		d.fail("an ask has no parts")
	}
	return ask
}

func (e *encoder) part(field protowire.Number, part *protocol.Part) {
	start := e.begin(field)
	e.key(1, &part.Key)
	e.int(2, part.Cost)
	e.end(start)
}

func (d *decoder) part(data []byte) (part protocol.Part) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			part.Key = d.key(c.bytes)
		case 2:
			part.Cost = c.int()
		}
	}
	return part
}

func (e *encoder) cancel(field protowire.Number, cancel *protocol.Cancel) {
	start := e.begin(field)
	e.uint(1, cancel.ID)
	e.key(2, &cancel.Key)
	e.end(start)
}

func (d *decoder) cancel(data []byte) (cancel protocol.Cancel) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			cancel.ID = c.uint
		case 2:
			cancel.Key = d.key(c.bytes)
		}
	}
	return cancel
}
