package main

import (
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/sim"
)

type traceFlags struct {
	Trace  string        `type:"existingfile" placeholder:"FILE" help:"Also replay this request log, with lines of seconds,client,cost. A .gz file is unpacked."`
	Window time.Duration `default:"2m" help:"The log is cut into windows this long, which all run at once."`
}

// everydayRows returns the trace's rows, if there is one, and then the generated ones.
func (f traceFlags) everydayRows() ([]sim.Row, error) {
	if f.Trace == "" {
		return sim.Everyday(), nil
	}
	load, err := f.read()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Trace, err)
	}
	return append(sim.EverydayTrace(load), sim.Everyday()...), nil
}

func (f traceFlags) read() (sim.Load, error) {
	file, err := os.Open(f.Trace)
	if err != nil {
		return sim.Load{}, err
	}
	defer file.Close()
	var log io.Reader = file
	if strings.HasSuffix(f.Trace, ".gz") {
		log, err = gzip.NewReader(file)
		if err != nil {
			return sim.Load{}, err
		}
	}
	return sim.ReadTrace(log, f.Window)
}
