package protocol

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

const (
	// MaxDrawBytes is the longest that one Draws is packed.
	MaxDrawBytes = 16 << 10
	// drawBytesPerItem of them count as one item of a report.
	drawBytesPerItem = 1024
)

// Draws is calls that an allowance has paid for. They are the commonest thing in a
// report, and are packed: the agent writes each once, and only the leader reads it.
type Draws struct {
	Rule string
	// Age is how long before the report the first was made, by the sender's clock.
	Age    time.Duration
	Packed string
}

// Draw is one of them.
type Draw struct {
	Name   string
	Tokens int64
	// Age is the least time that can have passed since it was made.
	Age time.Duration
}

// AppendDraw packs a draw that was made some time after the first.
func AppendDraw(packed []byte, name string, amount int64, after time.Duration) []byte {
	packed = binary.AppendUvarint(packed, uint64(len(name)))
	packed = append(packed, name...)
	packed = binary.AppendUvarint(packed, uint64(amount))
	return binary.AppendUvarint(packed, uint64((max(after, 0)+time.Millisecond-1)/time.Millisecond))
}

// Items returns how many items of a report the draws count as.
func (d *Draws) Items() int { return 1 + len(d.Packed)/drawBytesPerItem }

// All yields valid draws in order.
func (d *Draws) All() iter.Seq[Draw] {
	return func(yield func(Draw) bool) {
		for rest := d.Packed; rest != ""; {
			name, amount, millis, ok := readDraw(&rest)
			age := tokens.AtLeast(d.Age) - tokens.AtMost(time.Duration(millis)*time.Millisecond)
			if !ok || !yield(Draw{Name: name, Tokens: amount, Age: max(age, 0)}) {
				return
			}
		}
	}
}

func (d *Draws) valid() bool {
	for rest := d.Packed; rest != ""; {
		if _, _, _, ok := readDraw(&rest); !ok {
			return false
		}
	}
	return len(d.Packed) <= MaxDrawBytes && within(MaxAge, d.Age)
}

func readDraw(rest *string) (name string, amount, millis int64, ok bool) {
	length := readNumber(rest)
	if length < 0 || length > int64(min(len(*rest), rules.MaxKeyBytes)) {
		return "", 0, 0, false
	}
	name, *rest = (*rest)[:length], (*rest)[length:]
	amount, millis = readNumber(rest), readNumber(rest)
	return name, amount, min(millis, MaxAge.Milliseconds()), amount > 0 && amount <= rules.MaxTokens && millis >= 0
}

// readNumber takes a varint off a text. It returns a negative number if there is none.
func readNumber(rest *string) int64 {
	number, size := binary.Uvarint([]byte((*rest)[:min(len(*rest), binary.MaxVarintLen64)]))
	if size <= 0 {
		return -1
	}
	*rest = (*rest)[size:]
	return int64(number)
}
