package sim

import (
	"math/rand/v2"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/rules"
)

// Baseline is a model of another way to share a bucket. The models are
// generous: their messages arrive at once and are never lost.
type Baseline string

// The baselines.
const (
	// EvenSplit gives each host the limit divided by the number of hosts.
	EvenSplit Baseline = "limit ÷ hosts"
	// Mesh has each host keep the whole bucket and send its usage to all others every interval.
	Mesh Baseline = "full mesh"
	// Gossip is Mesh, but each host sends all that it knows to gossipPeers random others.
	Gossip Baseline = "gossip"
	// Central asks one store about every call.
	Central Baseline = "central store"

	gossipPeers = 3
)

// Baselines lists them all.
func Baselines() []Baseline { return []Baseline{EvenSplit, Mesh, Gossip, Central} }

// peer is one host of a baseline.
type peer struct {
	buckets map[string]*floatBucket
	// log is what it admitted, and known how much of each peer's log it has seen.
	log   []Arrival
	known []int
}

type floatBucket struct {
	level float64
	at    time.Duration
}

type baselineRun struct {
	rule     *rules.Rule
	divisor  float64
	peers    []peer
	messages int64
}

// RunBaseline offers a scenario's load, on a bucket rule, to a baseline.
func RunBaseline(s Scenario, baseline Baseline) (Result, error) {
	rule, err := s.validate()
	if err != nil {
		return Result{}, err
	}
	run := baselineRun{rule: rule, divisor: 1, peers: make([]peer, s.Load.Hosts)}
	if baseline == EvenSplit {
		run.divisor = float64(s.Load.Hosts)
	}
	for i := range run.peers {
		run.peers[i] = peer{buckets: map[string]*floatBucket{}, known: make([]int, len(run.peers))}
	}
	scorer, random := NewScorer(rule, s.Load.Hosts, time.Time{}), rand.New(rand.NewPCG(s.Seed, 2))
	exchange := protocol.DefaultInterval
	for call := range s.Load.Arrivals(s.Seed) {
		for ; exchange <= call.At; exchange += protocol.DefaultInterval {
			run.exchange(exchange, baseline, random)
		}
		p := &run.peers[call.Host]
		if baseline == Central {
			p, run.messages = &run.peers[0], run.messages+2
		}
		bucket := run.bucket(p, call.At, call.Key)
		admitted := bucket.level >= float64(call.Cost)
		if admitted {
			bucket.level -= float64(call.Cost)
			p.log = append(p.log, call)
			p.known[call.Host] = len(p.log)
		}
		scorer.Offer(call)
		scorer.Decide(call, call.At, admitted, baseline != Central)
	}
	result := scorer.Result()
	result.Messages = run.messages
	return result, nil
}

func (r *baselineRun) bucket(p *peer, now time.Duration, key string) *floatBucket {
	limit := r.rule.Match(key).Limit
	burst := max(float64(limit.Burst)/r.divisor, 1)
	b := p.buckets[key]
	if b == nil {
		b = &floatBucket{level: burst}
		p.buckets[key] = b
	}
	b.level, b.at = min(b.level+envelope.PerSecond(limit.Rate)/r.divisor*(now-b.at).Seconds(), burst), now
	return b
}

func (r *baselineRun) exchange(now time.Duration, baseline Baseline, random *rand.Rand) {
	for from := range r.peers {
		sender := &r.peers[from]
		for to := 0; baseline == Mesh && to < len(r.peers); to++ {
			if r.peers[to].known[from] < len(sender.log) {
				r.messages++
				r.learn(now, &r.peers[to], from, len(sender.log))
			}
		}
		for i := 0; baseline == Gossip && i < min(gossipPeers, len(r.peers)-1); i++ {
			r.messages++
			to := &r.peers[(from+1+random.IntN(len(r.peers)-1))%len(r.peers)]
			for origin, known := range sender.known {
				r.learn(now, to, origin, known)
			}
		}
	}
}

// learn charges a peer for another's log, up to the given length.
func (r *baselineRun) learn(now time.Duration, p *peer, origin, length int) {
	for ; p.known[origin] < length; p.known[origin]++ {
		call := r.peers[origin].log[p.known[origin]]
		r.bucket(p, now, call.Key).level -= float64(call.Cost)
	}
}
