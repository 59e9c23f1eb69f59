package sim

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

const (
	faultSpan = 14 * time.Second
	// calmSpan lets the longest fault end, leases run out and debts be repaid.
	calmSpan = 30 * time.Second
	maxDrift = 0.005
	// rulesPerTrial keeps a trial short; the seeds cover the combinations.
	rulesPerTrial = 2
	trialKey      = "k"
)

// subject is a rule under trial.
type subject struct {
	name string
	// limit and lowered are the YAML of the rule's limit before and after an edit.
	limit, lowered, options string
	// perSecond is about the calls that saturate it.
	perSecond float64
	maxCost   int64
	// rule has the highest limit, once a trial has parsed it.
	rule *rules.Rule
	// keys is zero if it has only one. hot is the one that gets the load.
	keys, hot int
}

func subjects() []subject {
	return []subject{
		{name: "deny", limit: "limit: 60/s, burst: 200", lowered: "limit: 20/s, burst: 30", options: "on_outage: deny", perSecond: 60, maxCost: 1},
		{name: "local", limit: "limit: 60/s", lowered: "limit: 30/s", options: "on_outage: local", perSecond: 60, maxCost: 1},
		{name: "allow", limit: "limit: 40/s", lowered: "limit: 10/s", options: "on_outage: allow", perSecond: 40, maxCost: 1},
		{name: "costly", limit: "limit: 300/s, burst: 150", lowered: "limit: 300/s, burst: 60", options: "on_outage: deny", perSecond: 50, maxCost: 12},
		{name: "small", limit: "limit: 4/s", lowered: "limit: 2/s", options: "on_outage: local", perSecond: 8, maxCost: 1},
		{name: "slow", limit: "limit: 600/min", lowered: "limit: 60/min", options: "on_outage: deny", perSecond: 50, maxCost: 2},
		{name: "strict", limit: "limit: 50/s", lowered: "limit: 20/s", options: "strict: true", perSecond: 50, maxCost: 1},
		{name: "window", limit: "limit: 200/8s", lowered: "limit: 100/8s", options: "strict: true", perSecond: 30, maxCost: 2},
		{name: "quota", limit: "quota: 400/day", lowered: "quota: 100/day", options: "on_outage: deny", perSecond: 30, maxCost: 2},
		{name: "plan", limit: "quota: 400/day", lowered: "quota: 100/day", options: "on_outage: local", perSecond: 30, maxCost: 2},
		{name: "permits", limit: "concurrency: 6", lowered: "concurrency: 3", options: "on_outage: deny", perSecond: 50, maxCost: 1},
		{name: "optimistic", limit: "limit: 50/s", lowered: "limit: 25/s", options: "mode: optimistic", perSecond: 50, maxCost: 1},
	}
}

// trial is a run with faults.
type trial struct {
	*world
	log      io.Writer
	subjects []*subject
	// full has each rule at its highest limit, which no edit may get around.
	full, lowered *rules.Set
	hosts         []*site
	// sites has the site of each host's agent, past and present.
	sites map[*agent]*site
	// busy is the site that gets most of the calls.
	busy int
	// load is the multiple of each limit that is offered.
	load float64
	// reserving is the percentage of plain calls that are reservations.
	reserving  int
	quietUntil time.Duration
	// midnight is when the day turns. midnightDoubt is how early or late a leader may
	// take it to come, having had only its drifting clock to go by.
	midnight, midnightDoubt time.Duration
	faulting                bool
	// calm is how long the fleet has to recover.
	calm  time.Duration
	judge *judge
}

// site is a host: one agent, or a daemon and its processes.
type site struct {
	agent     *agent
	processes []*agent
}

// Trial runs a small fleet through the faults that a seed picks. It checks the
// envelope and the outage bounds throughout, then stops the faults and requires
// full service again. It narrates the faults to log.
func Trial(seed uint64, log io.Writer) error {
	if err := trialOf(seed)(newWorld(seed, nil), log); err != nil {
		return fmt.Errorf("seed %d: %w", seed, err)
	}
	return nil
}

func (w *world) trial(log io.Writer) error {
	t, all := w.newTrial(log), subjects()
	var chosen []*subject
	for _, i := range t.rand.Perm(len(all))[:rulesPerTrial] {
		chosen = append(chosen, &all[i])
	}
	if err := t.begin(chosen); err != nil {
		return err
	}
	return t.undergoFaults()
}

func (w *world) newTrial(log io.Writer) *trial {
	t := &trial{world: w, log: log, faulting: true, calm: calmSpan, sites: map[*agent]*site{}}
	t.drift, t.audited = maxDrift, true
	t.roundTrip = t.between(200*time.Microsecond, 5*time.Millisecond)
	t.reserving = []int{0, 3, 10, 30}[t.rand.IntN(4)]
	if t.rand.IntN(2) == 0 {
		t.beginBeforeMidnight()
	}
	return t
}

// begin starts a leader and some hosts, with a rule for each subject.
func (t *trial) begin(subjects []*subject) error {
	t.subjects = subjects
	for _, s := range subjects {
		t.say("rule %s: %s, %s", s.name, s.limit, s.options)
	}
	var err error
	if t.full, err = t.ruleSet(false); err != nil {
		return err
	}
	if t.lowered, err = t.ruleSet(true); err != nil {
		return err
	}
	for _, s := range t.subjects {
		s.rule = t.full.Get(s.name)
	}
	t.rules, t.judge = t.full, newJudge(t)
	t.newTerm(0)
	for range 2 + t.rand.IntN(3) {
		s := &site{}
		if t.rand.IntN(3) == 0 {
			s.processes = make([]*agent, 2)
		}
		t.hosts = append(t.hosts, s)
		t.startHost(s)
		for i := range s.processes {
			t.startProcess(s, i)
		}
	}
	t.run(warmUp / 2)
	return nil
}

func (t *trial) undergoFaults() error {
	t.moveLoad()
	for _, s := range t.subjects {
		t.offer(s)
	}
	t.after(t.between(0, 2*time.Second), t.injectFault)
	t.run(faultSpan)

	t.say("the faults stop")
	t.faulting = false
	t.editRules(false)
	t.run(t.calm)
	verdict := t.judge.verdict()
	service := t.requireService()
	return errors.Join(t.broken, verdict, service)
}

// beginBeforeMidnight has a daily quota's calendar turn among the faults.
func (t *trial) beginBeforeMidnight() {
	t.midnight = t.between(warmUp/2, faultSpan)
	t.start = t.start.Truncate(24 * time.Hour).Add(-t.midnight)
	t.say("the day will turn at %v", t.midnight)
}

func (t *trial) say(format string, values ...any) {
	if t.log != nil {
		_, _ = fmt.Fprintf(t.log, "%9.4fs  %s\n", t.now.Seconds(), fmt.Sprintf(format, values...))
	}
}

func (t *trial) ruleSet(lowered bool) (*rules.Set, error) {
	var text strings.Builder
	text.WriteString("rules:\n")
	for _, s := range t.subjects {
		limit := s.limit
		if lowered {
			limit = s.lowered
		}
		fmt.Fprintf(&text, "  - {name: %s, %s, %s}\n", s.name, limit, s.options)
	}
	if set, known := parsed.Load(text.String()); known {
		return set.(*rules.Set), nil
	}
	set, err := rules.Parse([]byte(text.String()))
	if err == nil {
		parsed.Store(text.String(), set)
	}
	return set, err
}

// parsed keeps the few hundred sets that trials can have, by their YAML.
var parsed sync.Map

func (t *trial) startHost(s *site) {
	s.agent = t.startAgent(nil)
	t.sites[s.agent] = s
	if s.processes != nil {
		s.agent.serveProcesses()
	}
	t.judge.watch(s.agent)
	s.agent.auditAlways()
}

func (t *trial) startProcess(s *site, i int) {
	s.processes[i] = t.startAgent(func() *agent { return s.agent })
	t.judge.watch(s.processes[i])
	s.processes[i].auditAlways()
}

func (t *trial) newTerm(overlap time.Duration) {
	checkpointed, l := t.etcd.checkpointed, t.elect(overlap)
	t.say("term %d begins", l.term)
	l.onSettled = func(missing []protocol.AgentID) {
		t.say("term %d settles, missing %v", l.term, missing)
		t.judge.forget(missing, checkpointed)
	}
}

// callers lists the agents in which calls are made.
func (s *site) callers() []*agent { return append([]*agent{s.agent}, s.processes...) }
