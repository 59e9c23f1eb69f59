package ctl

import (
	"fmt"
	"io"
	"net/url"
	"os"
	"strconv"
	"time"

	"golang.org/x/term"

	"github.com/ration-limiter/ration/internal/leader/admin"
)

const (
	// shownAgents keeps the status of a large fleet on one screen.
	shownAgents = 20
	clearScreen = "\x1b[H\x1b[2J"
)

type statusCommand struct {
	All bool `help:"List every agent, however many there are."`
}

func (c *statusCommand) Run(s *session) error {
	status, err := call[admin.Status](s, get("/v1/status", nil))
	if err != nil {
		return err
	}
	return s.show(status, func(w io.Writer) {
		row(w, "State:", stateText(status))
		row(w, "Version:", status.Version)
		row(w, "Term:", status.Term)
		row(w, "Interval:", millis(status.IntervalMillis))
		row(w, "Rules:", fmt.Sprintf("%d, at revision %d", status.Rules, status.Revision))
		row(w, "Agents:", len(status.Agents))
		if status.RulesFileError != "" {
			fmt.Fprintf(w, "\nThe rules file is not in force:\n%s\n", printableLines(status.RulesFileError))
		}
		fmt.Fprintln(w)
		row(w, "REPLICA", "API", "ROLE")
		for _, replica := range status.Replicas {
			row(w, replica.Address, replica.URL, either(replica.Leader, "leader", "standby"))
		}
		c.writeAgents(w, status.Agents)
	})
}

func stateText(status admin.Status) string {
	switch {
	case status.Unconfirmed:
		return "the leader cannot reach etcd"
	case status.Recovering:
		return "waiting for " + count(status.MissingAgents, "agent") + " after a change of leader"
	}
	return "serving"
}

func (c *statusCommand) writeAgents(w io.Writer, agents []admin.Agent) {
	if len(agents) == 0 {
		return
	}
	fmt.Fprintln(w)
	row(w, "AGENT", "ID", "STREAM", "KEYS", "BACKLOG")
	for i, agent := range agents {
		if i == shownAgents && !c.All {
			fmt.Fprintf(w, "and %d more; --all lists them\n", len(agents)-i)
			return
		}
		row(w, agent.Name, agent.ID, either(agent.Connected, "connected", "lost"), agent.Keys, agent.Backlog)
	}
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

type topCommand struct {
	Rule  string        `arg:"" optional:"" predictor:"rule" help:"Only this rule's keys."`
	Rows  uint          `short:"n" default:"10" help:"Keys in each list."`
	Every time.Duration `default:"1s" help:"Time between refreshes."`
	Times uint          `help:"Stop after this many refreshes. By default it runs on in a terminal, and prints once elsewhere."`
}

func (c *topCommand) Run(s *session) error {
	live := !s.json && term.IsTerminal(int(os.Stdout.Fd()))
	query := url.Values{"rule": {c.Rule}, "n": {strconv.FormatUint(uint64(c.Rows), 10)}}
	for shown := uint(1); ; shown++ {
		top, err := call[admin.Top](s, get("/v1/top", query))
		if live && s.ctx.Err() == nil {
			fmt.Fprint(s.out, clearScreen)
		}
		switch {
		case err == nil:
			err = s.show(top, func(w io.Writer) {
				writeKeys(w, "Busiest", top.Busiest)
				fmt.Fprintln(w)
				writeKeys(w, "Most refused", top.MostRefused)
			})
		case shown > 1 && s.ctx.Err() != nil:
			err = nil
		case shown > 1 && live:
			// A failover is just when one wants to keep watching.
			_, err = fmt.Fprintln(s.out, printableLines(err.Error()))
		}
		if err != nil || shown == c.Times || c.Times == 0 && !live {
			return err
		}
		select {
		case <-s.ctx.Done():
			return nil
		case <-time.After(max(c.Every, 100*time.Millisecond)):
		}
	}
}

func writeKeys(w io.Writer, title string, keys []admin.Key) {
	if len(keys) == 0 {
		fmt.Fprintf(w, "%s: none in the last few seconds.\n", title)
		return
	}
	fmt.Fprintf(w, "%s:\n", title)
	row(w, "RULE", "KEY", "ADMITTED/S", "REFUSED/S", "LEVEL", "LIMIT")
	for _, key := range keys {
		row(w, key.Rule, keyText(key.Key), number(key.Admitted), number(key.Refused), key.Level, key.Limit.Text)
	}
}
