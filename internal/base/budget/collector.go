package budget

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// The heap may grow by these parts of itself between collections: the runtime's
	// default, and what is enough for keys, which take the collector little time.
	usualPercent, keysPercent = 100, 30
	// percentStep keeps changes rare, since each stops the program for a moment.
	percentStep = 10
)

// PaceCollector spares a process the garbage that the collector would let pile up in
// proportion to its keys, until ctx ends. It does nothing if GOGC is set.
func PaceCollector(ctx context.Context, keyMemory func() (used, size int64)) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	current := usualPercent
	set := func(percent int) {
		if percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
	}
	defer set(usualPercent)
	for tick := time.Tick(time.Second); ; {
		metrics.Read(live)
		keys, _ := keyMemory()
		set(growthPercent(keys, int64(live[0].Value.Uint64())))
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

func growthPercent(keys, heap int64) int {
	saved := (usualPercent - keysPercent) * keys / max(heap, keys, 1)
	return usualPercent - int(saved)/percentStep*percentStep
}
