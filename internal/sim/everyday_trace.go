package sim

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
)

// ReadTrace makes a load, still without hosts, of a request log whose lines are
// "seconds,client,cost". To make it dense and yet keep each client's spacing, it
// cuts the log into windows that all run at once, each with keys of its own.
func ReadTrace(log io.Reader, window time.Duration) (Load, error) {
	if window <= settleTime {
		return Load{}, fmt.Errorf("the window must be longer than the %v that are not counted", settleTime)
	}
	lines := csv.NewReader(log)
	lines.FieldsPerRecord = 3
	var calls []Arrival
	for {
		fields, err := lines.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return Load{}, err
		}
		call, err := parseCall(fields, window)
		if err != nil {
			line, _ := lines.FieldPos(0)
			return Load{}, fmt.Errorf("line %d: %w", line, err)
		}
		if len(calls) == MaxCalls {
			return Load{}, fmt.Errorf("the log has more than %d requests", MaxCalls)
		}
		calls = append(calls, call)
	}
	if len(calls) == 0 {
		return Load{}, errors.New("the log has no requests")
	}
	slices.SortStableFunc(calls, func(a, b Arrival) int { return cmp.Compare(a.At, b.At) })
	return Load{Duration: window, Trace: calls}, nil
}

// maxTraceSeconds is beyond any Unix time in a log, and fits in a Duration.
const maxTraceSeconds = 9e9

func parseCall(fields []string, window time.Duration) (Arrival, error) {
	seconds, err := strconv.ParseFloat(fields[0], 64)
	inRange := seconds >= 0 && seconds <= maxTraceSeconds
	if err != nil || !inRange {
		return Arrival{}, fmt.Errorf("the time %q is not a number of seconds from 0 to %.0f", fields[0], maxTraceSeconds)
	}
	client := fields[1]
	if client == "" {
		return Arrival{}, errors.New("the client is empty")
	}
	cost, err := strconv.ParseInt(fields[2], 10, 64)
	if err != nil || cost < 1 || cost > maxCost {
		return Arrival{}, fmt.Errorf("the cost %q is not a whole number from 1 to %d", fields[2], maxCost)
	}
	at := time.Duration(seconds * float64(time.Second))
	key := fmt.Sprintf("%s/%d", client, int64(at/window))
	return Arrival{At: at % window, Key: key, Cost: cost}, nil
}
