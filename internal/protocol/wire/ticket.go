package wire

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ration-limiter/ration/internal/protocol"
)

func (e *encoder) ticket(field protowire.Number, ticket *protocol.Ticket) {
	start := e.begin(field)
	e.uint(1, uint64(ticket.ID))
	e.key(2, &ticket.Key)
	e.duration(3, ticket.TTL)
	e.duration(4, ticket.Age)
	e.bool(5, ticket.Permit)
	e.int(6, ticket.Cost)
	e.bool(7, ticket.Yielded)
	e.end(start)
}

func (d *decoder) ticket(data []byte) (ticket protocol.Ticket) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			ticket.ID = protocol.TicketID(c.uint)
		case 2:
			ticket.Key = d.key(c.bytes)
		case 3:
			ticket.TTL = c.duration()
		case 4:
			ticket.Age = c.duration()
		case 5:
			ticket.Permit = c.bool()
		case 6:
			ticket.Cost = c.int()
		case 7:
			ticket.Yielded = c.bool()
		}
	}
	return ticket
}

func (e *encoder) inquiry(field protowire.Number, inquiry protocol.Inquiry) {
	start := e.begin(field)
	e.uint(1, uint64(inquiry.ID))
	e.end(start)
}

func (d *decoder) inquiry(data []byte) (inquiry protocol.Inquiry) {
	c := cursor{rest: data}
	for d.next(&c) {
		if c.field == 1 {
			inquiry.ID = protocol.TicketID(c.uint)
		}
	}
	return inquiry
}

// AppendAbsent appends absent as a repeated field, as the roster stores it.
func AppendAbsent(data []byte, absent *protocol.Absent) []byte {
	e := encoder{data}
	start := e.begin(1)
	e.uint(1, uint64(absent.ID))
	e.uint(2, absent.Applied)
	e.duration(3, absent.Lease)
	for i := range absent.Usages {
		e.usage(4, &absent.Usages[i])
	}
	for i := range absent.Tickets {
		e.ticket(5, &absent.Tickets[i])
	}
	for i := range absent.Subscriptions {
		e.subscription(6, &absent.Subscriptions[i])
	}
	e.end(start)
	return e.bytes
}

// ReadAbsent returns all that AppendAbsent put in data.
func ReadAbsent(data []byte) (all []protocol.Absent, err error) {
	var d decoder
	c := cursor{rest: data}
	for d.next(&c) {
		all = append(all, d.absent(c.bytes))
	}
	return all, d.err
}

func (d *decoder) absent(data []byte) (absent protocol.Absent) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			absent.ID = protocol.AgentID(c.uint)
		case 2:
			absent.Applied = c.uint
		case 3:
			absent.Lease = c.duration()
		case 4:
			absent.Usages = append(absent.Usages, d.usage(c.bytes))
		case 5:
			absent.Tickets = append(absent.Tickets, d.ticket(c.bytes))
		case 6:
			absent.Subscriptions = append(absent.Subscriptions, d.subscription(c.bytes))
		}
	}
	return absent
}
