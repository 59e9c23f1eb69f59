// Package serve is what Ration's two servers share: flags, logs, signals,
// listeners, and an HTTP server with health and metrics.
package serve

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/alecthomas/kong"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/ration-limiter/ration/internal/base/version"
)

// Command is a struct of kong flags that can run a server until ctx ends.
type Command interface {
	Serve(ctx context.Context, log *zap.Logger) error
}

type commonFlags struct {
	LogLevel  zapcore.Level    `default:"info" help:"Least level to log: debug, info, warn or error."`
	LogFormat string           `default:"console" enum:"console,json" help:"Log format: console or json."`
	Version   kong.VersionFlag `env:"-" help:"Print the version and exit."`
}

// Main fills command from the arguments and from RATION_ variables, adding
// --log-level, --log-format and --version, and runs it. SIGINT or SIGTERM ends
// its context; a second signal ends the process. An error exits with status 1.
func Main(name, description string, command Command) {
	var common commonFlags
	parsed := kong.Parse(command,
		kong.Name(name), kong.Description(description), kong.Embed(&common),
		kong.DefaultEnvars("RATION"), kong.Vars{"version": name + " " + version.String()})

	log := common.logger()
	// Unless GOMEMLIMIT is set, this has the collector keep within the container's limit.
	if _, err := memlimit.Set(); err != nil {
		log.Debug("cannot read the container's memory limit", zap.Error(err))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	err := command.Serve(ctx, log)
	stop()
	parsed.FatalIfErrorf(err)
}

func (f commonFlags) logger() *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime, config.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(config)
	if f.LogFormat == "json" {
		encoder = zapcore.NewJSONEncoder(config)
	}
	core := zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), f.LogLevel)
	// Thousands of agents can fail in the same way at once.
	return zap.New(zapcore.NewSamplerWithOptions(core, time.Second, 20, 1000))
}
