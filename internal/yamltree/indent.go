package yamltree

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
)

// line is a line of the text that is neither blank nor a comment.
type line struct {
	number int
	end    int // its offset in the text
	indent int
	item   bool // it starts with a dash
	// opening is the line up to its first colon, such as "  - name".
	opening []byte
}

func linesOf(text []byte) iter.Seq[line] {
	return func(yield func(line) bool) {
		number, end := 0, 0
		for whole := range bytes.Lines(text) {
			number++
			end += len(whole)
			content := bytes.TrimSpace(whole)
			if len(content) == 0 || content[0] == '#' {
				continue
			}
			opening, _, _ := bytes.Cut(whole, []byte(":"))
			indent := len(whole) - len(bytes.TrimLeft(whole, " "))
			if !yield(line{number, end, indent, content[0] == '-', opening}) {
				return
			}
		}
	}
}

// indentationSlip explains why the parser found no place for a line. Either
// that line or one above it is out of place. The odd one is that whose opening
// is the rarest in the file.
func indentationSlip(text []byte, stop int) (number int, hint string) {
	here, above := neighbours(text, stop)
	const notIndentation = "quote a value that holds `: `, and write nothing after a closing quote or bracket"
	if len(above) == 0 {
		return stop, notIndentation
	}
	odd, other := here, above[0]
	for _, l := range above {
		if timesOpened(text, l) < timesOpened(text, odd) {
			odd, other = l, here
		}
	}
	if odd.number == stop && here.linesUpWith(other) {
		return stop, notIndentation
	}
	return odd.number, fmt.Sprintf("check the indentation: this line starts with %d spaces, and line %d with %d",
		odd.indent, other.number, other.indent)
}

func (l line) linesUpWith(above line) bool {
	if above.item && !l.item {
		return l.indent == above.indent+len("- ")
	}
	return l.indent == above.indent && l.item == above.item
}

// neighbours returns the line of that number and, nearest first, the lines
// above it that it may be meant to line up with or to belong to.
func neighbours(text []byte, number int) (here line, above []line) {
	var open []line // the last line at each depth
	for l := range linesOf(text) {
		outer := len(open)
		for outer > 0 && open[outer-1].indent >= l.indent {
			outer--
		}
		if l.number == number {
			above = open[max(outer-1, 0):min(outer+1, len(open))]
			slices.Reverse(above)
			return l, above
		}
		open = append(open[:outer], l)
	}
	return line{}, nil
}

func timesOpened(text []byte, like line) int {
	times := 0
	for l := range linesOf(text) {
		if bytes.Equal(l.opening, like.opening) {
			times++
		}
	}
	return times
}
