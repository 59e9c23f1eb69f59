package rig

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
)

// Main parses kong commands and runs the chosen one. A signal ends its context.
func Main[Commands any](name, description string, commands *Commands, options ...kong.Option) {
	// The user's own installation and its secrets must play no part.
	for _, variable := range os.Environ() {
		if key, _, _ := strings.Cut(variable, "="); strings.HasPrefix(key, "RATION_") {
			_ = os.Unsetenv(key)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	parsed := kong.Parse(commands, append(options, kong.Name(name), kong.Description(description), kong.BindTo(ctx, (*context.Context)(nil)))...)
	parsed.FatalIfErrorf(parsed.Run())
}
