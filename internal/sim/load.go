package sim

import (
	"iter"
	"math"
	"math/rand/v2"
	"strconv"
	"time"
)

// Load describes the calls that a fleet gets.
type Load struct {
	Hosts    int
	Duration time.Duration
	// PerSecond is the mean rate of Poisson arrivals over all hosts.
	PerSecond float64
	// Hot is the part of the calls, from 0 to 1, that go to one host; the
	// others share the rest. With zero, all hosts are alike.
	Hot float64
	// MoveEvery, if set, is how often the next host becomes the hot one.
	MoveEvery time.Duration
	// PulseEvery, if set, confines calls to the first PulseFor of each such period.
	PulseEvery, PulseFor time.Duration
	// Lull is the part of the rate, from 0 to 1, that goes on between pulses.
	Lull float64
	// AtOnce calls arrive at the very start on the hot host, or on each if none is.
	AtOnce int
	// Key is the one key called, unless Keys is above 1: then it is the prefix
	// of that many keys with Zipf-distributed popularity.
	Key  string
	Keys int
	// Each call costs from MinCost to MaxCost, at least 1.
	MinCost, MaxCost int64
}

// Arrival is one call.
type Arrival struct {
	At   time.Duration
	Host int
	Key  string
	Cost int64
}

// zipfExponent makes the busiest of 100,000 keys about a seventh of all calls.
const zipfExponent = 1.1

// Arrivals yields the load's calls in order. The same seed gives the same calls.
func (l Load) Arrivals(seed uint64) iter.Seq[Arrival] {
	return func(yield func(Arrival) bool) {
		random := rand.New(rand.NewPCG(seed, 1))
		zipf := rand.NewZipf(random, zipfExponent, 1, uint64(max(l.Keys-1, 0)))
		arrive := func(at time.Duration, host int) bool {
			least := max(l.MinCost, 1)
			arrival := Arrival{at, host, l.Key, least + random.Int64N(max(l.MaxCost-least, 0)+1)}
			if l.Keys > 1 {
				arrival.Key += strconv.FormatUint(zipf.Uint64(), 10)
			}
			return yield(arrival)
		}
		for i := range l.AtOnce * l.Hosts {
			if host := i % l.Hosts; (l.Hot == 0 || host == 0) && !arrive(0, host) {
				return
			}
		}
		for at := time.Duration(0); l.PerSecond > 0; {
			at += time.Duration(math.Min(random.ExpFloat64()/l.PerSecond, l.Duration.Seconds()) * float64(time.Second))
			if at >= l.Duration {
				return
			}
			due := l.PulseEvery == 0 || at%l.PulseEvery < l.PulseFor || l.Lull > 0 && random.Float64() < l.Lull
			if due && !arrive(at, l.host(random, at)) {
				return
			}
		}
	}
}

func (l Load) host(random *rand.Rand, at time.Duration) int {
	if l.Hot == 0 || l.Hosts == 1 {
		return random.IntN(l.Hosts)
	}
	hot := 0
	if l.MoveEvery > 0 {
		hot = int(at/l.MoveEvery) % l.Hosts
	}
	if random.Float64() < l.Hot {
		return hot
	}
	return (hot + 1 + random.IntN(l.Hosts-1)) % l.Hosts
}
