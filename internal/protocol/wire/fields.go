package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/ration-limiter/ration/internal/protocol"
)

// ErrMalformed means that a message does not follow the schema or its limits.
var ErrMalformed = errors.New("malformed message")

// encoder appends fields, leaving out zeros as proto3 does.
type encoder struct{ bytes []byte }

func (e *encoder) uint(field protowire.Number, value uint64) {
	if value != 0 {
		e.bytes = binary.AppendUvarint(e.bytes, protowire.EncodeTag(field, protowire.VarintType))
		e.bytes = binary.AppendUvarint(e.bytes, value)
	}
}

func (e *encoder) int(field protowire.Number, value int64) {
	e.uint(field, protowire.EncodeZigZag(value))
}

func (e *encoder) duration(field protowire.Number, value time.Duration) { e.int(field, int64(value)) }

func (e *encoder) bool(field protowire.Number, value bool) {
	e.uint(field, protowire.EncodeBool(value))
}

func (e *encoder) string(field protowire.Number, value string) {
	if value != "" {
		e.bytes = protowire.AppendString(protowire.AppendTag(e.bytes, field, protowire.BytesType), value)
	}
}

// begin opens a nested message, guessing that its length fits one byte.
func (e *encoder) begin(field protowire.Number) (start int) {
	e.bytes = append(binary.AppendUvarint(e.bytes, protowire.EncodeTag(field, protowire.BytesType)), 0)
	return len(e.bytes)
}

func (e *encoder) end(start int) {
	size := len(e.bytes) - start
	if size < 0x80 {
		e.bytes[start-1] = byte(size)
		return
	}
	var length [binary.MaxVarintLen64]byte
	e.bytes = slices.Replace(e.bytes, start-1, start, binary.AppendUvarint(length[:0], uint64(size))...)
}

// decoder is what the fields of one message share.
type decoder struct {
	err   error
	items int
	// rule is the last rule's name, which the next key is likely to repeat.
	rule string
	// These back the slices of many asks, answers and usages.
	parts   []protocol.Part
	states  []protocol.State
	charges []protocol.Charge
}

func (d *decoder) fail(cause string) {
	if d.err == nil {
		d.err = fmt.Errorf("%w: %s", ErrMalformed, cause)
	}
}

// item counts one item against the limit of a message.
func (d *decoder) item() {
	if d.items++; d.items > protocol.MaxItems {
		d.fail("too many items")
	}
}

// cursor steps through the fields of a message. Unknown ones are passed over.
type cursor struct {
	rest  []byte
	field protowire.Number
	uint  uint64
	bytes []byte
}

func (d *decoder) next(c *cursor) bool {
	if len(c.rest) == 0 || d.err != nil {
		return false
	}
	field, kind, n := protowire.ConsumeTag(c.rest)
	if n >= 0 {
		c.rest, c.field, c.uint, c.bytes = c.rest[n:], field, 0, nil
		switch kind {
		case protowire.VarintType:
			c.uint, n = protowire.ConsumeVarint(c.rest)
		case protowire.BytesType:
			c.bytes, n = protowire.ConsumeBytes(c.rest)
		default:
			n = protowire.ConsumeFieldValue(field, kind, c.rest)
		}
	}
	if n < 0 {
		d.fail(protowire.ParseError(n).Error())
		return false
	}
	c.rest = c.rest[n:]
	return true
}

// more counts the fields that are still to come with the current one's number,
// so that their list is allocated once.
func (c *cursor) more() (n int) {
	var d decoder
	for ahead := *c; n < protocol.MaxItems && d.next(&ahead) && ahead.field == c.field; {
		n++
	}
	return n
}

func (c *cursor) int() int64              { return protowire.DecodeZigZag(c.uint) }
func (c *cursor) duration() time.Duration { return time.Duration(c.int()) }
func (c *cursor) bool() bool              { return c.uint != 0 }
