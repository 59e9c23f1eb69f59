// Package ctl is rationctl, the command line over the admin API.
package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/ration-limiter/ration/internal/base/version"
)

// The exit codes, which scripts rely on.
const (
	exitFailed      = 1
	exitInvalid     = 2
	exitRefused     = 3
	exitNotFound    = 4
	exitConflict    = 5
	exitDenied      = 6
	exitUnavailable = 7
)

type commands struct {
	Connection connection       `embed:"" group:"Connection"`
	Output     string           `short:"o" enum:"table,json" default:"table" help:"Output: table or json."`
	Version    kong.VersionFlag `env:"-" help:"Print the version and exit."`

	Status      statusCommand      `cmd:"" help:"Show the replicas, the agents and the term."`
	Top         topCommand         `cmd:"" help:"Show the busiest and the most refused keys, live."`
	Explain     explainCommand     `cmd:"" help:"Show which limit applies to a key and why, its level, and each host's demand and share."`
	Check       checkCommand       `cmd:"" help:"Spend from a key, as a program would. Exits with 3 if refused."`
	Reset       resetCommand       `cmd:"" help:"Refill a key and forgive its debt."`
	Override    overrideCommands   `cmd:"" help:"Give one key, or a pattern, another limit."`
	Rules       rulesCommands      `cmd:"" help:"Read and change rules."`
	Simulate    simulateCommand    `cmd:"" help:"Try a rule on a described load, in the simulator. Needs no server."`
	Credentials credentialsCommand `cmd:"" help:"Create a CA, certificates and tokens. Needs no server."`
	Completion  completionCommand  `cmd:"" help:"Print the script that sets up a shell's completion."`
}

// session is what every command runs with.
type session struct {
	ctx         context.Context
	api         *connection
	out, errOut io.Writer
	json        bool
}

// exitError is an error with its exit code. Without a cause it prints nothing.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }
func (e exitError) Unwrap() error { return e.cause }

func exitWith(code int, format string, args ...any) error {
	return exitError{code, fmt.Errorf(format, args...)}
}

// Main runs the command that the process's arguments name, and exits.
func Main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends a command that does not watch its context.
	context.AfterFunc(ctx, stop)
	err := run(ctx, os.Args[1:])
	if err == nil {
		os.Exit(0)
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		exit = exitError{exitFailed, err}
	}
	if exit.cause != nil {
		fmt.Fprintln(os.Stderr, "rationctl:", printableLines(err.Error()))
	}
	os.Exit(exit.code)
}

func run(ctx context.Context, args []string) error {
	var cli commands
	parser, err := kong.New(&cli,
		kong.Name("rationctl"), kong.Description("Read and change Ration's rules, and see what they do."),
		kong.DefaultEnvars("RATION"), kong.Vars{"version": "rationctl " + version.String()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}))
	if err != nil {
		return err
	}
	completeIfAsked(ctx, parser, &cli.Connection)
	if len(args) == 0 {
		args = []string{"--help"}
	}
	parsed, err := parser.Parse(args)
	if err != nil {
		return exitWith(exitInvalid, "%w\nAdd --help to see the usage.", err)
	}
	return parsed.Run(&session{ctx, &cli.Connection, os.Stdout, os.Stderr, cli.Output == "json"})
}
