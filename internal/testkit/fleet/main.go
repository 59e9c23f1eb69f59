package fleet

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
)

// Command is a struct of kong flags that runs a fleet from the programs in bin.
type Command interface {
	Run(ctx context.Context, bin string) error
}

// Main parses the arguments into command, adding --bin, and runs it. Ctrl-C or
// a hang-up ends its context, so that it can close its fleet.
func Main(name, description string, command Command) {
	var common struct {
		Bin string `default:"bin" type:"existingdir" help:"Directory of the programs that make build wrote."`
	}
	parsed := kong.Parse(command, kong.Name(name), kong.Description(description), kong.Embed(&common))
	for _, variable := range os.Environ() {
		// The libraries in this process read them too.
		if name, _, _ := strings.Cut(variable, "="); isSetting(variable) {
			parsed.FatalIfErrorf(os.Unsetenv(name))
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// With SIGPIPE ignored, output to a closed pipe fails instead of killing.
	signal.Ignore(syscall.SIGPIPE)
	err := command.Run(ctx, common.Bin)
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	parsed.FatalIfErrorf(err)
}
