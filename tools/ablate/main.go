// Command ablate shows that each piece of tuning is needed. It takes one out at a
// time, and names the first accuracy row, scenario or story that then fails. Run it from
// the module's root.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"

	"github.com/alecthomas/kong"

	"github.com/ration-limiter/ration/internal/testkit/mutant"
)

// check is a pattern of a package's tests.
type check struct{ pkg, pattern string }

// A scenario also fails when its output merely differs, so a missed target is looked for first.
var checks = []check{
	{"./internal/sim", "Accuracy|Waiter|Permits|Target"}, {"./internal/sim", "Scenarios"}, {"./internal/sim", "Margins"},
	{"./agent", "RetryAfterIsEnough"},
}

// failure matches each test that failed. The most precise name comes last.
var failure = regexp.MustCompile(`--- FAIL: (\S+)`)

type command struct {
	Only *regexp.Regexp `default:"." help:"Take out only the pieces whose names match."`
}

func main() {
	var cli command
	kong.Parse(&cli, kong.Name("ablate")).FatalIfErrorf(cli.run(context.Background()))
}

func (c command) run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "ablate")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Println("| Without | This fails |\n|---|---|")
	var problems []error
	for _, piece := range tuning {
		if !c.Only.MatchString(piece.Name) {
			continue
		}
		failed, err := firstFailure(ctx, piece, dir)
		problems = append(problems, err)
		fmt.Printf("| %s | %s |\n", piece.Name, failed)
	}
	return errors.Join(problems...)
}

func firstFailure(ctx context.Context, piece mutant.Change, dir string) (string, error) {
	overlay, err := piece.Overlay(".", dir)
	if err != nil {
		return "", err
	}
	for _, c := range checks {
		output, err := exec.CommandContext(ctx, "go", "test", "-overlay", overlay, "-vet", "off", "-failfast", "-run", c.pattern, c.pkg).CombinedOutput()
		if failed := failure.FindAllSubmatch(output, -1); failed != nil {
			return string(failed[len(failed)-1][1]), nil
		}
		if err != nil {
			return "", fmt.Errorf("%s: %w: %s", piece.Name, err, output)
		}
	}
	return "nothing", fmt.Errorf("nothing fails without %s: remove it, or add the check that needs it", piece.Name)
}
