package wire

import (
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ration-limiter/ration/internal/protocol"
)

func (e *encoder) subscription(field protowire.Number, subscription *protocol.Subscription) {
	start := e.begin(field)
	e.string(1, subscription.Rule)
	e.int(2, subscription.Callers)
	e.int(3, subscription.Cost)
	e.uint(4, subscription.Serial)
	e.int(5, subscription.Held)
	e.int(6, subscription.Lost)
	e.end(start)
}

func (d *decoder) subscription(data []byte) (subscription protocol.Subscription) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			subscription.Rule = string(c.bytes)
		case 2:
			subscription.Callers = c.int()
		case 3:
			subscription.Cost = c.int()
		case 4:
			subscription.Serial = c.uint
		case 5:
			subscription.Held = c.int()
		case 6:
			subscription.Lost = c.int()
		}
	}
	return subscription
}

func (e *encoder) draws(field protowire.Number, draws *protocol.Draws) {
	start := e.begin(field)
	e.string(1, draws.Rule)
	e.duration(2, draws.Age)
	e.string(3, draws.Packed)
	e.end(start)
}

func (d *decoder) draws(data []byte) (draws protocol.Draws) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			draws.Rule = string(c.bytes)
		case 2:
			draws.Age = c.duration()
		case 3:
			draws.Packed = string(c.bytes)
		}
	}
	return draws
}

func (e *encoder) notice(field protowire.Number, notice *protocol.Notice) {
	start := e.begin(field)
	e.key(1, &notice.Key)
	e.uint(2, uint64(notice.Change))
	e.uint(3, notice.Serial)
	e.int(4, notice.Tokens)
	e.end(start)
}

func (d *decoder) notice(data []byte) (notice protocol.Notice) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			notice.Key = d.key(c.bytes)
		case 2:
			notice.Change = protocol.Change(min(c.uint, math.MaxUint8))
		case 3:
			notice.Serial = c.uint
		case 4:
			notice.Tokens = c.int()
		}
	}
	return notice
}
