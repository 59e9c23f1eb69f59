// Package report prints figures as Markdown, and keeps those in the docs current.
package report

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"
)

// Table is a Markdown table. Its first row is the heading.
type Table [][]string

// Add appends a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

// Markdown returns the table, with the columns lined up if it is for a terminal.
func (t Table) Markdown(aligned bool) string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			if aligned {
				widths[i] = max(widths[i], utf8.RuneCountInString(cell))
			}
		}
	}
	var text strings.Builder
	for n, row := range t {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				text.WriteString("|" + strings.Repeat("-", max(width+2, 3)))
			}
			text.WriteString("|\n")
		}
	}
	return text.String()
}

// Output is where figures go besides the terminal. It is tagged for kong.
type Output struct {
	Docs string `type:"existingdir" placeholder:"DIR" help:"Replace the tables and charts in this docs directory."`
}

// Publish prints a table, and puts it between the comments <!-- name --> and <!-- end --> of a page.
func (o Output) Publish(page, name string, t Table) error {
	if len(t) < 2 {
		return nil
	}
	fmt.Printf("\n%s\n", t.Markdown(true))
	if o.Docs == "" {
		return nil
	}
	path := filepath.Join(o.Docs, page)
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	opening := "<!-- " + name + " -->\n"
	place := regexp.MustCompile(`(?s)` + regexp.QuoteMeta(opening) + `.*?<!-- end -->`)
	if !place.Match(text) {
		return fmt.Errorf("%s has no place for the table %q", path, name)
	}
	return os.WriteFile(path, place.ReplaceAllLiteral(text, []byte(opening+t.Markdown(false)+"<!-- end -->")), 0o600)
}
