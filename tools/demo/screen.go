package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

type screen interface{ draw(frame) error }

// newScreen redraws in place on a terminal that is wide enough, and otherwise prints lines.
func newScreen(out *os.File) screen {
	if width, _, err := term.GetSize(int(out.Fd())); err != nil || width < panelWidth || os.Getenv("TERM") == "dumb" {
		return &lines{out: out}
	}
	return &panel{out: out, colored: os.Getenv("NO_COLOR") == ""}
}

// lines prints each scene's title, and a line a second.
type lines struct {
	out   io.Writer
	title string
	last  time.Duration
}

func (l *lines) draw(f frame) error {
	var text strings.Builder
	if l.title == "" {
		text.WriteString("Each column is demand/share/admitted, in calls a second.\n")
	}
	if f.title != l.title {
		l.title = f.title
		fmt.Fprintf(&text, "\n%s\n", f.title)
	}
	if second := f.at.Truncate(time.Second); second > l.last {
		l.last = second
		fmt.Fprintf(&text, "%4v", second)
		column := func(name string, r rates) {
			fmt.Fprintf(&text, "  %s %4.0f/%4s/%4.0f", name, r.demand, f.share(r), r.admitted)
		}
		for i, host := range f.hosts {
			column(hostName(i), host)
		}
		column("fleet", f.total())
		fmt.Fprintf(&text, "  leader %s\n", f.leader)
	}
	_, err := io.WriteString(l.out, text.String())
	return err
}

func hostName(i int) string { return fmt.Sprintf("host-%d", i+1) }

const (
	panelWidth = 78
	// A bar shows up to twice the limit.
	barCells, limitCell = 40, 20

	bold, faint, green, red = "1", "2", "32", "31"
)

// panel redraws a table of bars in place.
type panel struct {
	out     io.Writer
	colored bool
	height  int
}

func (p *panel) draw(f frame) error {
	row := func(name string, r rates) string {
		return fmt.Sprintf("  %-6s %7.0f %6s %9.0f   %s", name, r.demand, f.share(r), r.admitted, p.bar(r))
	}
	rows := []string{
		fmt.Sprintf("%3.0f s  %s", f.at.Seconds(), p.paint(bold, f.title)),
		"",
		p.paint(faint, fmt.Sprintf("  %-6s %7s %6s %9s   %*s┌ limit: %d/s", "", "demand", "share", "admitted", limitCell, "", limit)),
	}
	for i, host := range f.hosts {
		rows = append(rows, row(hostName(i), host))
	}
	rows = append(rows,
		p.paint(faint, "  "+strings.Repeat("─", 34+limitCell)+"┼"+strings.Repeat("─", barCells-limitCell)),
		row("fleet", f.total()),
		"",
		fmt.Sprintf("  %s admitted  %s refused    leader: %s", p.paint(green, "█"), p.paint(red, "░"), f.leader))

	var text strings.Builder
	if p.height > 0 {
		fmt.Fprintf(&text, "\x1b[%dF", p.height)
	}
	for _, line := range rows {
		text.WriteString(line + "\x1b[K\n")
	}
	p.height = len(rows)
	_, err := io.WriteString(p.out, text.String())
	return err
}

// bar draws admissions and then refusals, with the limit's line through them.
func (p *panel) bar(r rates) string {
	cells := func(rate float64) int { return int(math.Round(rate * limitCell / limit)) }
	var bar strings.Builder
	for cell := range barCells {
		if cell == limitCell {
			bar.WriteString(p.paint(faint, "│"))
		}
		switch {
		case cell < cells(r.admitted):
			bar.WriteString(p.paint(green, "█"))
		case cell < cells(r.demand):
			bar.WriteString(p.paint(red, "░"))
		default:
			bar.WriteByte(' ')
		}
	}
	return bar.String()
}

func (p *panel) paint(style, text string) string {
	if !p.colored {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}
