// Package speed puts Ration and its peers through the same work, in turns, and
// compares their medians.
package speed

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/ration-limiter/ration/bench/internal/rig"
)

// limit is a token bucket whose burst is its count.
type limit struct {
	count  int
	period time.Duration
}

func (l limit) perSecond() float64 { return float64(l.count) / l.period.Seconds() }

// work is what each contender of a row is given to do.
type work struct {
	limit      limit
	optimistic bool
	keys       int
	zipf       bool
	longKeys   bool
	callers    int
	tls        bool
	// twoRules adds a second rule with the same limit.
	twoRules bool
	// refused calls are expected, in place of admitted ones.
	refused bool
	// inMemory calls are too short to time each.
	inMemory bool
	// quiet calls must each ask the leader.
	quiet bool
	// pace, if set, is the time from one pass over the keys to the next.
	pace time.Duration
	// everyday calls may ask or not, and the row says how many did.
	everyday bool
	// crowd is everyday traffic through one of the daemon's doors.
	crowd bool
	// roundTrip is added between the hosts and the leader of everyday traffic, and before Redis.
	roundTrip time.Duration
}

// stride is the number of calls of which the first is timed.
func (w work) stride() int {
	switch {
	case w.inMemory:
		return batch
	case w.everyday && w.callers > 1:
		return everydayStride
	}
	return 1
}

const (
	ruleName       = "api"
	secondRuleName = "plan"
	// batch is how many calls in memory follow each that is timed.
	batch = 1000
	// everydayStride makes the clock's cost small beside calls in memory, yet ends a turn on time if all of them ask.
	everydayStride = 16
	longKeyLen     = 256
)

func (w work) rules() string {
	mode := "exact"
	if w.optimistic {
		mode = "optimistic"
	}
	rule := func(name string) string {
		return fmt.Sprintf("{name: %s, limit: %d/%.0fs, mode: %s, envoy: {domain: %[1]s, descriptor: [{key: user}]}}",
			name, w.limit.count, w.limit.period.Seconds(), mode)
	}
	list := rule(ruleName)
	if w.twoRules {
		list += ", " + rule(secondRuleName)
	}
	return "rules: [" + list + "]"
}

// sequence returns the keys in the order of their calls. It is repeated as needed.
func (w work) sequence() []string {
	random := rand.New(rand.NewPCG(1, 2))
	prefix := "user-"
	if w.longKeys {
		prefix = strings.Repeat("p", longKeyLen-7)
	}
	// The keys are parts of one string, which the collector passes over quickly.
	var text strings.Builder
	for _, n := range random.Perm(w.keys) {
		fmt.Fprintf(&text, "%s%07d", prefix, n)
	}
	keys, width := make([]string, w.keys), text.Len()/w.keys
	for i := range keys {
		keys[i] = text.String()[i*width:][:width]
	}
	if w.zipf {
		popularity := rand.NewZipf(random, 1.1, 1, uint64(w.keys-1))
		drawn := make([]string, 4*w.keys)
		for i := range drawn {
			drawn[i] = keys[popularity.Uint64()]
		}
		return drawn
	}
	for len(keys) < batch {
		keys = append(keys, keys...)
	}
	return keys
}

// decider decides one call for each key, in order, and counts those admitted.
// Each contender has its own loop, so that no indirect call is measured.
type decider func(keys []string) (admitted int, err error)

// each makes a decider of calls that are slow enough for an indirect one not to matter.
func each(allow func(key string) (bool, error)) decider {
	return func(keys []string) (admitted int, err error) {
		for _, key := range keys {
			allowed, err := allow(key)
			if err != nil {
				return admitted, err
			}
			if allowed {
				admitted++
			}
		}
		return admitted, nil
	}
}

// subject is a contender that is ready for work.
type subject struct {
	decide decider
	// tally, if set, counts the calls that asked the leader or met an outage.
	tally func() (asked, outage int64)
}

// role is a contender's place in a row.
type role int

const (
	ration role = iota
	peer
	floor
)

// contender is one way to decide calls.
type contender struct {
	name  string
	role  role
	start func(ctx context.Context, r *rig.Rig, w work) (subject, error)
}
