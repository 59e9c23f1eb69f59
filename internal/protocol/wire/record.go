package wire

import (
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
)

// AppendRecord appends record as a repeated field, as checkpoints store it.
func AppendRecord(data []byte, record *protocol.Record) []byte {
	e := encoder{data}
	e.record(1, record)
	return e.bytes
}

// ReadRecords calls each with every record that AppendRecord put in data.
func ReadRecords(data []byte, each func(protocol.Record)) error {
	var d decoder
	c := cursor{rest: data}
	for d.next(&c) {
		if record := d.record(c.bytes); d.err == nil {
			each(record)
		}
	}
	return d.err
}

func (e *encoder) record(field protowire.Number, record *protocol.Record) {
	start := e.begin(field)
	e.key(1, &record.Key)
	e.state(2, &record.State)
	e.duration(3, record.Age)
	e.bool(4, record.Hashed)
	e.end(start)
}

func (d *decoder) record(data []byte) (record protocol.Record) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			record.Key = d.key(c.bytes)
		case 2:
			record.State = d.state(c.bytes)
		case 3:
			record.Age = c.duration()
		case 4:
			record.Hashed = c.bool()
		}
	}
	return record
}

func (e *encoder) state(field protowire.Number, state *protocol.State) {
	start := e.begin(field)
	e.int(1, state.Term)
	e.uint(2, state.Serial)
	e.int(3, state.Level)
	e.uint(4, uint64(state.Progress))
	e.int(5, state.Burst)
	e.int(6, state.TurnsAt)
	e.duration(7, state.Drains)
	e.int(8, state.Former)
	e.duration(9, state.FormerFor)
	e.duration(10, state.Pause)
	e.int(11, state.InUse)
	e.bool(12, state.FormerSteady)
	e.int(13, state.Withheld)
	e.duration(14, state.SinceReset)
	e.int(15, state.WrittenOff)
	e.end(start)
}

func (d *decoder) state(data []byte) (state protocol.State) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			state.Term = c.int()
		case 2:
			state.Serial = c.uint
		case 3:
			state.Level = c.int()
		case 4:
			state.Progress = uint32(c.uint)
		case 5:
			state.Burst = c.int()
		case 6:
			state.TurnsAt = c.int()
		case 7:
			state.Drains = c.duration()
		case 8:
			state.Former = c.int()
		case 9:
			state.FormerFor = c.duration()
		case 10:
			state.Pause = c.duration()
		case 11:
			state.InUse = c.int()
		case 12:
			state.FormerSteady = c.bool()
		case 13:
			state.Withheld = c.int()
		case 14:
			state.SinceReset = c.duration()
		case 15:
			state.WrittenOff = c.int()
		}
	}
	return state
}

func (e *encoder) share(field protowire.Number, share *allocator.Share) {
	start := e.begin(field)
	e.int(1, share.Rate)
	e.int(2, share.Cap)
	e.end(start)
}

func (d *decoder) share(data []byte) (share allocator.Share) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			share.Rate = c.int()
		case 2:
			share.Cap = c.int()
		}
	}
	return share
}

func (e *encoder) key(field protowire.Number, key *protocol.Key) {
	start := e.begin(field)
	e.string(1, key.Rule)
	e.string(2, key.Name)
	e.end(start)
}

func (d *decoder) key(data []byte) (key protocol.Key) {
	c := cursor{rest: data}
	for d.next(&c) {
		switch c.field {
		case 1:
			if d.rule != string(c.bytes) {
				d.rule = string(c.bytes)
			}
			key.Rule = d.rule
		case 2:
			key.Name = string(c.bytes)
		}
	}
	return key
}
