package ctl

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/alecthomas/kong"
	"github.com/posener/complete"
	"github.com/willabides/kongplete"

	"github.com/ration-limiter/ration/internal/leader/admin"
)

// completionTimeout is as long as a person waits after pressing Tab.
const completionTimeout = time.Second

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

// Run prints a script that has the shell call rationctl itself, with COMP_LINE set.
func (c *completionCommand) Run(s *session) error {
	const bash = "complete -C rationctl rationctl"
	_, err := fmt.Fprintln(s.out, map[string]string{
		"bash": bash,
		"zsh":  "autoload -U +X bashcompinit && bashcompinit\n" + bash,
		"fish": `complete -c rationctl -f -a '(env COMP_LINE=(commandline -cp) rationctl)'`,
	}[c.Shell])
	return err
}

// completeIfAsked prints completions and exits, if it is a shell that is calling.
func completeIfAsked(ctx context.Context, parser *kong.Kong, api *connection) {
	ruleNames := func(complete.Args) []string {
		// Parsing any command fills in the connection from the RATION_ variables.
		if _, err := parser.Parse([]string{"status"}); err != nil {
			return nil
		}
		api.Timeout = completionTimeout
		list, _ := call[admin.RuleList](&session{ctx: ctx, api: api, errOut: io.Discard}, get("/v1/rules", nil))
		var names []string
		for _, rule := range list.Rules {
			if !strings.ContainsFunc(rule.Name, needsQuoting) {
				names = append(names, rule.Name)
			}
		}
		return names
	}
	kongplete.Complete(parser,
		kongplete.WithPredictor("file", complete.PredictFiles("*")),
		kongplete.WithPredictor("rule", complete.PredictFunc(ruleNames)))
}

// needsQuoting matters because the shell inserts a completion as it stands, and
// another team may have named a rule $(something).
func needsQuoting(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:@+,", r)
}
