package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/rules"
)

// The largest scenario. It takes about a minute.
const (
	MaxHosts    = 10_000
	MaxCalls    = 20_000_000
	MaxDuration = 31 * 24 * time.Hour
	// maxHostTime bounds the heartbeats of a long run.
	maxHostTime = 2000 * time.Hour
	// maxCost keeps the sum of all costs within what a rule can count.
	maxCost = rules.MaxTokens / MaxCalls
)

// Scenario is a load on one rule, without faults.
type Scenario struct {
	Rules *rules.Set
	Rule  string
	Load  Load
	Seed  uint64
	// RoundTrip defaults to DefaultRoundTrip.
	RoundTrip time.Duration
	// Processes, if set, is how many processes on each host call through its daemon.
	Processes int
	// Crowded has every caller also call new keys throughout, so that the rule has allowances.
	// Those calls are not scored.
	Crowded  bool
	Counting Counting
}

// Result is what a limiter made of a load.
type Result struct {
	Calls int64
	// Local is the calls that were decided without waiting for anybody. It has
	// none of the Uncounted calls, which the scenario's Counting leaves out.
	Local, Uncounted int64
	// Offered and Admitted are costs, and Ideal is what one central limiter admits.
	Offered, Admitted, Ideal int64
	// Worst is the span that came closest to the limit, or went furthest over it.
	Worst envelope.Span
	// Messages counts both directions.
	Messages int64
	// Items is the usages, parts of asks, answers, levels and grants in them.
	Items int64
	Hosts []HostResult
}

// HostResult is one host's costs.
type HostResult struct{ Offered, Admitted int64 }

// Accuracy returns what was admitted as a part of the ideal.
func (r *Result) Accuracy() float64 {
	if r.Ideal == 0 {
		return 1 + float64(r.Admitted)
	}
	return float64(r.Admitted) / float64(r.Ideal)
}

// LocalPart returns the part of the counted calls that were decided locally.
func (r *Result) LocalPart() float64 { return float64(r.Local) / float64(max(r.Calls-r.Uncounted, 1)) }

// Scorer compares a limiter's decisions with the ideal's.
type Scorer struct {
	rule   *rules.Rule
	start  time.Time
	result Result
	keys   map[string]*keyScore
}

type keyScore struct {
	ideal      *envelope.Ideal
	admissions []envelope.Admission
}

// NewScorer returns a scorer for a run that began at start.
func NewScorer(rule *rules.Rule, hosts int, start time.Time) *Scorer {
	return &Scorer{rule: rule, start: start, result: Result{Hosts: make([]HostResult, hosts)}, keys: map[string]*keyScore{}}
}

// Offer notes a call. Calls come in order of time.
func (s *Scorer) Offer(call Arrival) {
	key := s.keys[call.Key]
	if key == nil {
		key = &keyScore{ideal: envelope.NewIdeal(*s.rule.Match(call.Key).Limit, s.start)}
		s.keys[call.Key] = key
	}
	s.result.Calls++
	s.result.Offered += call.Cost
	s.result.Hosts[call.Host].Offered += call.Cost
	if key.ideal.Allow(call.At, call.Cost) {
		s.result.Ideal += call.Cost
	}
}

// Decide notes how an offered call ended.
func (s *Scorer) Decide(call Arrival, returned time.Duration, admitted, local bool) {
	if local {
		s.result.Local++
	}
	if admitted {
		s.result.Admitted += call.Cost
		s.result.Hosts[call.Host].Admitted += call.Cost
		key := s.keys[call.Key]
		key.admissions = append(key.admissions, envelope.Admission{Call: call.At, Return: returned, Cost: call.Cost})
	}
}

// Result checks every admission against the envelope and returns the totals.
func (s *Scorer) Result() Result {
	first := true
	for name, key := range s.keys {
		span := envelope.Worst(key.admissions, *s.rule.Match(name).Limit, 0)
		if worst := s.result.Worst; first || cmp.Or(cmp.Compare(span.Excess, worst.Excess), cmp.Compare(worst.From, span.From)) > 0 {
			s.result.Worst, first = span, false
		}
	}
	return s.result
}

func (s *Scenario) validate() (*rules.Rule, error) {
	rule, load := s.Rules.Get(s.Rule), s.Load
	agents := float64(load.Hosts) * float64(1+s.Processes)
	switch {
	case rule == nil:
		return nil, fmt.Errorf("there is no rule %q", s.Rule)
	case rule.Limit.Kind == rules.Concurrency:
		return nil, fmt.Errorf("rule %q limits concurrency, and a load describes only arrivals", s.Rule)
	case load.Hosts < 1 || s.Processes < 0 || agents > MaxHosts:
		return nil, fmt.Errorf("the hosts and their processes must number from 1 to %d", MaxHosts)
	case load.Duration <= 0 || load.Duration > MaxDuration || agents*load.Duration.Hours() > maxHostTime.Hours():
		return nil, fmt.Errorf("the duration must be positive, at most %v, and at most %v over all hosts", MaxDuration, maxHostTime)
	case !(load.PerSecond >= 0) || load.AtOnce < 0 || load.PerSecond*load.Duration.Seconds()+float64(load.AtOnce)*float64(load.Hosts) > MaxCalls:
		return nil, fmt.Errorf("the load must make from 0 to %d calls; shorten the duration", MaxCalls)
	case !(load.Hot >= 0 && load.Hot <= 1):
		return nil, errors.New("the hot host's part must be from 0 to 1")
	case s.RoundTrip < 0 || load.MoveEvery < 0 || load.PulseEvery < 0 || load.MaxCost > maxCost:
		return nil, fmt.Errorf("times must not be negative, nor costs above %d", maxCost)
	}
	return rule, nil
}

// warmUp is the time that agents get to connect before the load starts.
const warmUp = time.Second

// fleet starts a leader and its hosts. It returns each host's callers.
func (w *world) fleet(hosts, processes int) [][]*agent {
	w.elect(0)
	callers := make([][]*agent, hosts)
	for i := range callers {
		a := w.startAgent(nil)
		if processes == 0 {
			callers[i] = []*agent{a}
			continue
		}
		a.serveProcesses()
		for range processes {
			callers[i] = append(callers[i], w.startAgent(func() *agent { return a }))
		}
	}
	w.run(warmUp)
	return callers
}

// callNewKeys has each caller call a new key twice a second.
func (w *world) callNewKeys(rule string, callers []*agent) {
	w.after(500*time.Millisecond, func() { w.callNewKeys(rule, callers) })
	for _, a := range callers {
		w.lastID++
		parts := []protocol.Part{{Key: protocol.Key{Rule: rule, Name: fmt.Sprint("visitor ", w.lastID)}, Cost: 1}}
		a.do(func() { a.decide(core.Spend, parts, func(result) {}) })
	}
}

// Run offers a scenario's load to a simulated fleet.
func Run(s Scenario) (Result, error) {
	rule, err := s.validate()
	if err != nil {
		return Result{}, err
	}
	w := newWorld(s.Seed, s.Rules)
	w.roundTrip = cmp.Or(s.RoundTrip, DefaultRoundTrip)
	callers := w.fleet(s.Load.Hosts, s.Processes)
	if s.Crowded {
		w.callNewKeys(s.Rule, slices.Concat(callers...))
		w.run(subscribed)
	}
	begin, messages := w.now, w.messages
	scorer := NewScorer(rule, s.Load.Hosts, w.start.Add(begin))
	calls := newCallCounter(s.Counting)
	traffic := &itemCounter{}
	w.observer = traffic
	for call := range s.Load.Arrivals(s.Seed) {
		w.run(begin + call.At - w.now)
		scorer.Offer(call)
		counted := calls.counts(call)
		a := callers[call.Host][w.rand.IntN(len(callers[call.Host]))]
		a.do(func() {
			a.decide(core.Spend, []protocol.Part{{Key: protocol.Key{Rule: s.Rule, Name: call.Key}, Cost: call.Cost}}, func(r result) {
				scorer.Decide(call, w.now-begin, r.Allowed && !r.Shadowed, counted && !r.asked)
			})
		})
	}
	w.run(begin + s.Load.Duration - w.now)
	messages = w.messages - messages
	items := traffic.items
	w.run(2 * protocol.MinAskTimeout)
	result := scorer.Result()
	result.Messages = messages
	result.Items = items
	result.Uncounted = calls.uncounted
	return result, nil
}
