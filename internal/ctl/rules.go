package ctl

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

type rulesCommands struct {
	List     listCommand     `cmd:"" help:"List the rules."`
	Get      getCommand      `cmd:"" help:"Print one rule, with its overrides."`
	Apply    applyCommand    `cmd:"" help:"Create or replace the rules of a file, all at once, and show the diff."`
	Delete   deleteCommand   `cmd:"" help:"Delete a rule."`
	Export   exportCommand   `cmd:"" help:"Print the rules as a rules file."`
	Validate validateCommand `cmd:"" help:"Check rules files. Needs no server."`
	Import   importCommand   `cmd:"" help:"Turn files of envoyproxy/ratelimit into a rules file. Needs no server."`
	History  historyCommand  `cmd:"" help:"Show who changed what, newest first."`
	Rollback rollbackCommand `cmd:"" help:"Undo the changes made through the API after a revision. Overrides set one by one since an undone edit of rules stay."`
}

type prefixFlag struct {
	Prefix string `help:"Only the rules whose names start with this."`
}

func (f prefixFlag) query() url.Values { return url.Values{"prefix": {f.Prefix}} }

type ruleArgument struct {
	Rule string `arg:"" predictor:"rule" help:"The rule's name."`
}

func (a ruleArgument) Validate() error {
	if a.Rule == "" {
		return errors.New("expected the name of a rule")
	}
	return nil
}

type listCommand struct{ prefixFlag }

func (c *listCommand) Run(s *session) error {
	list, err := call[admin.RuleList](s, get("/v1/rules", c.query()))
	if err != nil {
		return err
	}
	return s.show(list, func(w io.Writer) {
		if len(list.Rules) == 0 {
			fmt.Fprintln(w, "There are no rules. Add some with `rationctl rules apply FILE`.")
			return
		}
		row(w, "NAME", "LIMIT", "MODE", "ON OUTAGE", "OVERRIDES", "SOURCE")
		for _, rule := range list.Rules {
			if rule.Spec.Shadow {
				rule.Mode += ", shadow"
			}
			row(w, rule.Name, rule.Limit.Text, rule.Mode, rule.OnOutage, rule.Overrides, rule.Source)
		}
	})
}

type getCommand struct{ ruleArgument }

func (c *getCommand) Run(s *session) error {
	rule, err := call[admin.Rule](s, get(rulePath(c.Rule), nil))
	if err != nil {
		return err
	}
	if s.json {
		return s.show(rule, nil)
	}
	return s.showFile(rule.Spec)
}

// showFile prints a rules file, in YAML or in JSON.
func (s *session) showFile(specs ...rulespec.Rule) error {
	if s.json {
		return s.show(map[string][]rulespec.Rule{"rules": append([]rulespec.Rule{}, specs...)}, nil)
	}
	text, err := rulespec.Format(specs...)
	if err != nil {
		return err
	}
	_, err = s.out.Write(text)
	return err
}

type applyCommand struct {
	File  string `arg:"" predictor:"file" help:"A rules file, or - for standard input."`
	Prune bool   `help:"Also delete what the file lacks: overrides that were set one by one, and rules within --prefix and the token's prefixes."`
	prefixFlag
	editFlags
}

func (c *applyCommand) Run(s *session) error {
	data, _, err := readRules(c.File)
	if err != nil {
		return err
	}
	query := c.query()
	query.Set("prune", strconv.FormatBool(c.Prune))
	return s.edit(c.editFlags, request{method: http.MethodPost, path: "/v1/apply", query: query, body: data})
}

type deleteCommand struct {
	ruleArgument
	editFlags
}

func (c *deleteCommand) Run(s *session) error {
	return s.edit(c.editFlags, request{method: http.MethodDelete, path: rulePath(c.Rule), query: url.Values{}})
}

type exportCommand struct{ prefixFlag }

func (c *exportCommand) Run(s *session) error {
	text, err := s.fetch(get("/v1/export", c.query()))
	if err != nil {
		return err
	}
	// Parsing also keeps a stranger's page from being saved as a backup.
	set, err := rules.Parse(text)
	if err != nil {
		return fmt.Errorf("the answer is not a rules file: check that --server is a leader's --http address: %w", err)
	}
	if s.json {
		return s.showFile(ruleset.Specs(set)...)
	}
	_, err = s.out.Write(text)
	return err
}

type historyCommand struct {
	prefixFlag
	Last uint `default:"20" help:"How many changes to show; 0 shows all that are kept."`
}

func (c *historyCommand) Run(s *session) error {
	history, err := call[admin.History](s, get("/v1/history", c.query()))
	if err != nil {
		return err
	}
	if c.Last > 0 {
		history.Changes = history.Changes[:min(c.Last, uint(len(history.Changes)))]
	}
	return s.show(history, func(w io.Writer) {
		if len(history.Changes) == 0 {
			fmt.Fprintln(w, "There are no changes.")
		}
		for i, change := range history.Changes {
			if i > 0 {
				fmt.Fprintln(w)
			}
			row(w, fmt.Sprint("revision ", change.Revision), change.Time.Format(time.RFC3339), change.Author, change.Action)
			writeDiff(w, change)
		}
	})
}

type rollbackCommand struct {
	Revision uint64 `arg:"" help:"The revision to go back to, from the history."`
	prefixFlag
	editFlags
}

func (c *rollbackCommand) Run(s *session) error {
	query := c.query()
	query.Set("revision", strconv.FormatUint(c.Revision, 10))
	return s.edit(c.editFlags, request{method: http.MethodPost, path: "/v1/rollback", query: query})
}
