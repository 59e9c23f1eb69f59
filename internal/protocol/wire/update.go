package wire

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ration-limiter/ration/internal/protocol"
)

// maxSeats is far more than there are levels of daemons.
const maxSeats = 16

func (e *encoder) update(field protowire.Number, update *protocol.Update) {
	start := e.begin(field)
	e.int(1, update.Term)
	e.duration(2, update.Clock)
	e.duration(3, update.Interval)
	for i := range update.Seats {
		e.seat(4, &update.Seats[i])
	}
	e.duration(5, update.Lease)
	e.duration(6, update.Echo)
	e.bool(7, update.Replay)
	for i := range update.Answers {
		e.answer(8, &update.Answers[i])
	}
	for i := range update.Grants {
		e.grant(9, &update.Grants[i])
	}
	for i := range update.Levels {
		e.level(10, &update.Levels[i])
	}
	e.uint(11, update.Acked)
	e.uint(12, update.Durable)
	e.duration(13, update.RoundTrip)
	e.int(14, int64(update.MaxAsks))
	e.bool(16, update.Unconfirmed)
	for i := range update.Tickets {
		e.ticket(15, &update.Tickets[i])
	}
	for i := range update.Notices {
		e.notice(17, &update.Notices[i])
	}
	e.uint(18, update.Renewed)
	e.end(start)
}

// update appends to the slices that it is given.
func (d *decoder) update(data []byte, update *protocol.Update) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			update.Term = c.int()
		case 2:
			update.Clock = c.duration()
		case 3:
			update.Interval = c.duration()
		case 4:
			if update.Seats = append(update.Seats, d.seat(c.bytes)); len(update.Seats) > maxSeats {
				d.fail("too many seats")
			}
		case 5:
			update.Lease = c.duration()
		case 6:
			update.Echo = c.duration()
		case 7:
			update.Replay = c.bool()
		case 8:
			d.item()
			update.Answers = append(update.Answers, d.answer(c.bytes))
		case 9:
			d.item()
			update.Grants = append(update.Grants, d.grant(c.bytes))
		case 10:
			d.item()
			update.Levels = append(update.Levels, d.level(c.bytes))
		case 11:
			update.Acked = c.uint
		case 12:
			update.Durable = c.uint
		case 13:
			update.RoundTrip = c.duration()
		case 14:
			update.MaxAsks = int(c.int())
		case 16:
			update.Unconfirmed = c.bool()
		case 15:
			d.item()
			update.Tickets = append(update.Tickets, d.ticket(c.bytes))
		case 17:
			d.item()
			update.Notices = append(update.Notices, d.notice(c.bytes))
		case 18:
			update.Renewed = c.uint
		}
	}
}

func (e *encoder) seat(field protowire.Number, seat *protocol.Seat) {
	start := e.begin(field)
	e.int(1, int64(seat.Position))
	e.int(2, int64(seat.Count))
	e.end(start)
}

func (d *decoder) seat(data []byte) (seat protocol.Seat) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			seat.Position = int(c.int())
		case 2:
			seat.Count = int(c.int())
		}
	}
	return seat
}

func (e *encoder) answer(field protowire.Number, answer *protocol.Answer) {
	start := e.begin(field)
	e.uint(1, answer.ID)
	e.uint(2, uint64(answer.Verdict))
	e.bool(3, answer.Outage)
	e.int(4, int64(answer.Part))
	e.duration(5, answer.Wait)
	e.duration(6, answer.Block)
	for i := range answer.States {
		e.state(7, &answer.States[i])
	}
	e.end(start)
}

func (d *decoder) answer(data []byte) (answer protocol.Answer) {
	first := len(d.states)
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			answer.ID = c.uint
		case 2:
			answer.Verdict = protocol.Verdict(c.uint)
		case 3:
			answer.Outage = c.bool()
		case 4:
			answer.Part = int(c.int())
		case 5:
			answer.Wait = c.duration()
		case 6:
			answer.Block = c.duration()
		case 7:
			d.states = append(d.states, d.state(c.bytes))
			if len(d.states)-first > protocol.MaxParts {
				d.fail("too many states")
			}
		}
	}
	if len(d.states) > first {
		answer.States = slices.Clip(d.states[first:])
	}
	return answer
}

func (e *encoder) grant(field protowire.Number, grant *protocol.Grant) {
	start := e.begin(field)
	e.key(1, &grant.Key)
	e.share(2, &grant.Share)
	e.int(3, grant.Tokens)
	e.bool(4, grant.Capped)
	e.end(start)
}

func (d *decoder) grant(data []byte) (grant protocol.Grant) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			grant.Key = d.key(c.bytes)
		case 2:
			grant.Share = d.share(c.bytes)
		case 3:
			grant.Tokens = c.int()
		case 4:
			grant.Capped = c.bool()
		}
	}
	return grant
}

func (e *encoder) level(field protowire.Number, level *protocol.Level) {
	start := e.begin(field)
	e.key(1, &level.Key)
	e.state(2, &level.State)
	e.int(3, level.Counted)
	e.end(start)
}

func (d *decoder) level(data []byte) (level protocol.Level) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			level.Key = d.key(c.bytes)
		case 2:
			level.State = d.state(c.bytes)
		case 3:
			level.Counted = c.int()
		}
	}
	return level
}
