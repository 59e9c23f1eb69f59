package ctl

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
)

// show prints value as JSON, or for people as forPeople writes it, with tabs between columns.
func (s *session) show(value any, forPeople func(w io.Writer)) error {
	if s.json {
		encoder := json.NewEncoder(s.out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	table := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', 0)
	forPeople(table)
	return table.Flush()
}

// row writes one line of a table. Keys are chosen by strangers, so no cell may
// steer the terminal.
func row(w io.Writer, cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(w, strings.TrimRight(strings.Join(texts, "\t"), "\t"))
}

func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(line)
	}
	return strings.Join(lines, "\n")
}

// keyText quotes a key that would otherwise be hard to see.
func keyText(key string) string {
	if key == "" || strings.ContainsAny(key, ` "`) {
		return strconv.Quote(key)
	}
	return key
}

func number(n float64) string {
	switch {
	case n == float64(int64(n)) || n >= 100:
		return strconv.FormatFloat(n, 'f', 0, 64)
	case n >= 1:
		return strconv.FormatFloat(n, 'f', 1, 64)
	}
	return strconv.FormatFloat(n, 'g', 2, 64)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

func millis(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func writeDiff(w io.Writer, change rulestore.Change) {
	marks := map[string]string{"added": "+", "changed": "~", "removed": "-"}
	for _, rule := range change.Rules {
		fmt.Fprintln(w, marks[rule.Change], printable(rule.Name))
		for _, detail := range rule.Details {
			fmt.Fprintln(w, "   ", printable(detail))
		}
		if rule.MoreDetails > 0 {
			fmt.Fprintln(w, "    and", rule.MoreDetails, "more")
		}
	}
	if change.MoreRules > 0 {
		fmt.Fprintln(w, "and", count(change.MoreRules, "more rule"))
	}
}

func writeNotes(w io.Writer, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(w, "Note:", printable(note))
	}
}

// editFlags are the flags of every command that changes rules.
type editFlags struct {
	DryRun    bool              `help:"Show the change without making it."`
	IfVersion rulestore.Version `placeholder:"VERSION" help:"Refuse unless things still are as the dry run that printed this version saw them."`
}

// edit sends a change and prints its diff.
func (s *session) edit(flags editFlags, r request) error {
	r.query.Set("dry_run", strconv.FormatBool(flags.DryRun))
	if flags.IfVersion != rulestore.Absent {
		r.expected = flags.IfVersion
	}
	result, err := call[admin.Result](s, r)
	if err != nil {
		return err
	}
	return s.show(result, func(w io.Writer) {
		writeDiff(w, result.Change)
		writeNotes(w, result.Notes)
		switch changed := count(len(result.Rules), "rule"); {
		case len(result.Rules) == 0:
			fmt.Fprintln(w, "Nothing to change.")
		case result.DryRun && result.Version == rulestore.Absent:
			fmt.Fprintf(w, "Dry run: %s would change.\n", changed)
		case result.DryRun:
			fmt.Fprintf(w, "Dry run: %s would change. To make exactly this change, use --if-version %s.\n", changed, result.Version)
		default:
			fmt.Fprintf(w, "Changed %s; this is revision %d.\n", changed, result.Revision)
		}
	})
}
