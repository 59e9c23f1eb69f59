package yamltree

import (
	"bytes"
	"fmt"
	"io"
	"strings"
)

// lookahead is how many lines the parser can have read past a slip: it keeps
// two tokens ahead, and ends a token only on seeing the next.
const lookahead = 3

// lineReader hands out a line at a time, so that how far the parser has read
// tells where it stopped. Its errors name only where the enclosing list or
// mapping began, which may be a thousand lines earlier.
type lineReader struct {
	text []byte
	read int
}

func (r *lineReader) Read(into []byte) (int, error) {
	rest := r.text[r.read:]
	if len(rest) == 0 {
		return 0, io.EOF
	}
	rest = rest[:min(len(rest), len(into))]
	if end := bytes.IndexByte(rest, '\n'); end >= 0 {
		rest = rest[:end+1]
	}
	r.read += len(rest)
	return copy(into, rest), nil
}

// stop is where and why the parser gave up.
type stop struct {
	lineReader
	err error
}

// explain names the line to mend and the likely cause.
func (s *stop) explain() *Error {
	var named int
	problem := strings.TrimPrefix(s.err.Error(), "yaml: ")
	if _, err := fmt.Sscanf(problem, "line %d:", &named); err == nil {
		_, problem, _ = strings.Cut(problem, ": ")
	}
	line, hint := s.likelyCause(problem, max(named, 1))
	if odd, found := noBreakSpaceBy(s.text, line); found {
		line, hint = odd, "this line holds a no-break space, as text from a web page may: type a plain one"
	}
	const longest = 200 // the problem may quote the text
	cause := fmt.Sprintf("not valid YAML: %.*s", longest, problem)
	if hint != "" {
		cause += " (" + hint + ")"
	}
	return &Error{line, cause}
}

// likelyCause takes the line that the parser named where that is the right one.
func (s *stop) likelyCause(problem string, named int) (line int, hint string) {
	says := func(words string) bool { return strings.Contains(problem, words) }
	switch {
	case says("control characters"), says("tab character"):
		return s.lastLineRead(), "indent with spaces, not tabs, and escape other control characters"
	case says("cannot start any token"):
		return named, "indent with spaces, not tabs, and quote text that starts with a symbol"
	case says("alphabetic or numeric"), says("unknown anchor"):
		return s.firstFailingLine(""), "quote a pattern that starts with *"
	case says("expected ':'"):
		return named, "a field is written `name: value`, with a space after the colon"
	case says("unexpected end of stream"):
		return named, "the quote that opens here is not closed"
	case says("expected ',' or"):
		// Without the comma, any text that ends inside the bracket would fail alike.
		return s.firstFailingLine("\n,"), "a comma, a quote or a closing bracket is missing here or just above"
	case says("not allowed in this context"):
		return indentationSlip(s.text, named)
	case says("expected key"), says("expected '-'"), says("expected <document start>"):
		return indentationSlip(s.text, s.firstFailingLine(""))
	case says("expected node content"):
		return s.firstFailingLine(" a"), "a value is missing, or a bracket is not closed"
	}
	return named, ""
}

func (s *stop) lastLineRead() int { return bytes.Count(s.text[:max(s.read-1, 0)], []byte("\n")) + 1 }

// firstFailingLine finds the first line with which the text, cut off there and
// given an ending, fails as the whole does.
func (s *stop) firstFailingLine(ending string) int {
	var last []line
	for l := range linesOf(s.text[:s.read]) {
		last = append(last[max(len(last)-lookahead, 0):], l)
	}
	if len(last) == 0 {
		return s.lastLineRead()
	}
	i := len(last) - 1
	for i > 0 && s.failsAlike(s.text[:last[i-1].end], ending) {
		i--
	}
	return last[i].number
}

func (s *stop) failsAlike(part []byte, ending string) bool {
	_, _, err := firstDocuments(io.MultiReader(bytes.NewReader(part), strings.NewReader(ending)))
	return err != nil && err.Error() == s.err.Error()
}

// noBreakSpaceBy looks at a line and at the one before it.
func noBreakSpaceBy(text []byte, line int) (number int, found bool) {
	for whole := range bytes.Lines(text) {
		number++
		if (number == line-1 || number == line) && bytes.ContainsRune(whole, '\u00a0') {
			return number, true
		}
	}
	return 0, false
}
