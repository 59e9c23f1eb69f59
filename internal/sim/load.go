package sim

import (
	"iter"
	"math"
	"math/rand/v2"
	"slices"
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
	// Zipf, if set, is the exponent of the keys' popularity. It may be 1 or less.
	Zipf float64
	// EvenKeys makes all keys equally popular instead.
	EvenKeys bool
	// Each call costs from MinCost to MaxCost, at least 1.
	MinCost, MaxCost int64
	// MeanCost, if set, makes costs log-normal around it, within those bounds.
	// Otherwise each is as likely as any other.
	MeanCost int64
	// Trace, if set, is the calls to make, in order. Only their hosts are drawn.
	Trace []Arrival
}

// Arrival is one call.
type Arrival struct {
	At   time.Duration
	Host int
	Key  string
	Cost int64
}

const (
	// defaultZipf makes the busiest of 100,000 keys about a seventh of all calls.
	defaultZipf = 1.1
	// costSigma makes one call in a hundred cost four times the mean or more.
	costSigma = 0.7
)

// Arrivals yields the load's calls in order. The same seed gives the same calls.
func (l Load) Arrivals(seed uint64) iter.Seq[Arrival] {
	if l.Trace != nil {
		return l.replay(seed)
	}
	return func(yield func(Arrival) bool) {
		random := rand.New(rand.NewPCG(seed, 1))
		nextKey := l.keys(random)
		arrive := func(at time.Duration, host int) bool {
			arrival := Arrival{at, host, l.Key, l.cost(random)}
			if l.Keys > 1 {
				arrival.Key += strconv.FormatUint(nextKey(), 10)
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

func (l Load) replay(seed uint64) iter.Seq[Arrival] {
	return func(yield func(Arrival) bool) {
		random := rand.New(rand.NewPCG(seed, 1))
		for _, call := range l.Trace {
			call.Host = l.host(random, call.At)
			if call.At >= l.Duration || !yield(call) {
				return
			}
		}
	}
}

// keys returns a function that draws a key's number. Zero is the most popular.
func (l Load) keys(random *rand.Rand) func() uint64 {
	count := uint64(max(l.Keys, 1))
	if l.EvenKeys {
		return func() uint64 { return random.Uint64N(count) }
	}
	if l.Zipf == 0 {
		return rand.NewZipf(random, defaultZipf, 1, count-1).Uint64
	}
	// The library's Zipf takes only exponents above 1.
	sums := make([]float64, count)
	total := 0.0
	for i := range sums {
		total += math.Pow(float64(i+1), -l.Zipf)
		sums[i] = total
	}
	return func() uint64 {
		i, _ := slices.BinarySearch(sums, random.Float64()*total)
		return uint64(i)
	}
}

func (l Load) cost(random *rand.Rand) int64 {
	least := max(l.MinCost, 1)
	most := max(l.MaxCost, least)
	if l.MeanCost == 0 {
		return least + random.Int64N(most-least+1)
	}
	median := float64(l.MeanCost) / math.Exp(costSigma*costSigma/2)
	cost := int64(median * math.Exp(costSigma*random.NormFloat64()))
	return min(max(cost, least), most)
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
