package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ration-limiter/ration"
	"github.com/ration-limiter/ration/allocator"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/sim/envelope"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// judge holds a trial to the promise. It sees calls and messages, never the
// cores' insides.
type judge struct {
	trial      *trial
	admissions map[protocol.Key][]admission
	// overdrawn counts the tokens admitted outside the promise.
	overdrawn map[string]int64
	agents    map[*agent]*observed
	forgotten []forgotten
	remote    []*remotePermit
	freezes   int
	failures  []error
}

type admission struct {
	envelope.Admission
	// host is the agent that the leader knows.
	host protocol.AgentID
	// refunded is what a reservation took beyond its Cost, and gave back.
	refunded int64
	// guesser made the decision under an outage policy: an agent, or a leader's term.
	guesser *agent
	term    int64
	outage  bool
}

// observed is what an agent has been told.
type observed struct {
	term    int64
	permits heldPermits
	// peers is the fewest among which it has been told to split a limit.
	peers   int64
	largest map[protocol.Key]allocator.Share
	// asks holds the parts of each open ask, and guessed is the cost by key that the update
	// being applied admits on incomplete knowledge.
	asks    map[uint64][]protocol.Part
	guessed map[protocol.Key]int64
	// lent is the tokens, by key, that an unconfirmed server has granted and that may be unspent.
	lent map[protocol.Key]int64
	// guessers is the terms whose guesses a daemon may have passed on.
	guessers map[int64]bool
}

// forgotten is usage that only a leader and an agent that never reached the
// next one knew of.
type forgotten struct {
	host     protocol.AgentID
	from, to time.Duration
}

func newJudge(t *trial) *judge {
	return &judge{
		trial: t, admissions: map[protocol.Key][]admission{},
		overdrawn: map[string]int64{}, agents: map[*agent]*observed{},
	}
}

func (j *judge) watch(a *agent) {
	o := &observed{
		peers: protocol.MaxAgents, largest: map[protocol.Key]allocator.Share{},
		guessers: map[int64]bool{}, asks: map[uint64][]protocol.Part{}, guessed: map[protocol.Key]int64{},
		lent: map[protocol.Key]int64{},
	}
	j.agents[a] = o
	a.onReport = func(report *protocol.Report) {
		for _, ask := range report.Asks {
			o.asks[ask.ID] = ask.Parts
		}
	}
	a.onApplied = func() {
		if len(o.guessed) > 0 {
			clear(o.guessed)
		}
	}
	a.onUpdate = func(update *protocol.Update) {
		o.term = update.Term
		for _, answer := range update.Answers {
			if answer.Outage && answer.Verdict == protocol.Admitted {
				o.guessers[o.term] = true
				for _, part := range o.asks[answer.ID] {
					o.guessed[part.Key] += part.Cost
				}
			}
			if answer.Verdict != protocol.Queued {
				delete(o.asks, answer.ID)
			}
		}
		if update.Lease > 0 && !update.Unconfirmed {
			o.permits.renew(j.trial.now, a.when(update.Echo+update.Lease))
		}
		if len(update.Seats) > 0 {
			o.peers = min(o.peers, int64(update.Seats[0].Count))
		}
		for _, grant := range update.Grants {
			if update.Unconfirmed {
				o.guessers[o.term] = true
				o.lent[grant.Key] += grant.Tokens
			}
			most := o.largest[grant.Key]
			o.largest[grant.Key] = allocator.Share{Rate: max(most.Rate, grant.Share.Rate), Cap: max(most.Cap, grant.Share.Cap)}
		}
	}
}

func (j *judge) fail(format string, values ...any) {
	if len(j.failures) < 3 {
		j.failures = append(j.failures, fmt.Errorf("at %v: %s", j.trial.now, fmt.Sprintf(format, values...)))
	}
}

// finish notes a call's result.
func (j *judge) finish(c *trialCall, r result) {
	a := c.agent
	a.openCalls--
	if r.err != nil && !errors.Is(r.err, ration.ErrNotReady) && !errors.Is(r.err, ration.ErrClosed) && !c.mayNeverFit(r.err) {
		j.fail("a call failed: %v", r.err)
	}
	if !r.Allowed {
		return
	}
	if c.subject.kind() == rules.Concurrency {
		j.acquire(c)
		return
	}
	record := admission{Admission: envelope.Admission{Call: c.began, Return: j.trial.now}, host: a.id, outage: r.Outage}
	if a.lastDaemon != nil {
		record.host = a.lastDaemon.id
	}
	o := j.agents[a]
	c.admission = len(j.admissions[c.parts[0].Key])
	for _, part := range c.parts {
		record.Cost, record.guesser = part.Cost, a
		if r.Outage && o.guessed[part.Key] >= part.Cost {
			o.guessed[part.Key] -= part.Cost
			record.guesser, record.term = a.lastDaemon, o.term
		} else if r.Outage && o.lent[part.Key] >= part.Cost && a.core.Unconfirmed() && !a.core.Lost() {
			o.lent[part.Key] -= part.Cost
			record.guesser, record.term = a.lastDaemon, o.term
		}
		j.admit(part.Key, record)
	}
}

// unlimited reports whether a decision is one that the promise puts no bound on.
func unlimited(rule *rules.Rule, outage bool) bool {
	return outage && rule.OnOutage == rules.Allow || rule.Mode == rules.Optimistic
}

func (j *judge) admit(key protocol.Key, record admission) {
	rule := j.trial.full.Get(key.Rule)
	if unlimited(rule, record.outage) {
		j.overdrawn[rule.Name] += record.Cost
		return
	}
	// One part of a call may have been guessed while this one was paid for.
	record.outage = record.outage && rule.OnOutage == rules.Local
	j.admissions[key] = append(j.admissions[key], record)
}

// settle counts a reservation, when it was made, at no more than its actual cost.
func (j *judge) settle(c *trialCall, outage bool, actual int64) {
	if unlimited(c.subject.rule, outage) {
		return
	}
	list := j.admissions[c.parts[0].Key]
	reserved := &list[c.admission]
	unused := max(reserved.Cost-actual, 0)
	reserved.Cost -= unused
	reserved.refunded += unused
	if reserved.outage && reserved.guesser == c.agent {
		return
	}
	// Tokens that the host came by in another way may pay for what it has guessed since.
	for i := len(list) - 1; i > c.admission; i-- {
		if later := &list[i]; later.outage && later.guesser == c.agent {
			paid := min(unused, later.Cost)
			later.Cost -= paid
			unused -= paid
			j.overdrawn[c.subject.name] += paid
		}
	}
}

// forget excuses what missing agents spent of slow keys since the last
// checkpoint could have known, which is up to a lease before it was taken.
func (j *judge) forget(missing []protocol.AgentID, checkpointed time.Duration) {
	for _, id := range missing {
		j.forgetRemote(id)
		j.forgotten = append(j.forgotten, forgotten{id, checkpointed - protocol.Lease - time.Second, j.trial.now})
	}
}

func (j *judge) verdict() error {
	for a := range j.agents {
		if !a.dead && a.openCalls > 0 {
			j.fail("%d calls never returned", a.openCalls)
		}
	}
	for _, s := range j.trial.subjects {
		for i := range max(s.keys, 1) {
			j.checkEnvelope(s.rule, s.key(i))
			j.checkOutages(s, s.key(i))
		}
	}
	return errors.Join(j.failures...)
}

func (j *judge) checkEnvelope(rule *rules.Rule, key protocol.Key) {
	limit := rule.Limit
	exact, slow := make([]envelope.Admission, 0, len(j.admissions[key])), protocol.Slow(&limit)
	for _, a := range j.admissions[key] {
		excused := func(f forgotten) bool { return f.host == a.host && a.Return >= f.from && a.Call <= f.to }
		forgotten := slow && slices.ContainsFunc(j.forgotten, excused)
		switch {
		case forgotten:
			limit.Burst += a.refunded // All that it took is forgotten, and its refund may still come.
		case !a.outage:
			exact = append(exact, a.Admission)
		}
	}
	if limit.Kind == rules.Bucket {
		limit.Burst += int64(j.freezes) * (limit.Burst / 100) // A thawed process may spend its batch.
	}
	span := envelope.Worst(exact, limit, maxDrift)
	if limit.Kind == rules.Quota {
		span = j.fullestPeriod(exact, limit)
	}
	if span.Over() {
		j.fail("rule %s, key %s: %v", rule.Name, key.Name, span)
	}
}

// checkOutages holds each guesser to the written bound of the local policy.
func (j *judge) checkOutages(s *subject, key protocol.Key) {
	rule := s.rule
	type guesser struct {
		agent *agent
		term  int64
	}
	guesses := map[guesser][]envelope.Admission{}
	for _, a := range j.admissions[key] {
		if who := (guesser{a.guesser, 0}); a.outage {
			if a.guesser == nil {
				who.term = a.term
			}
			guesses[who] = append(guesses[who], a.Admission)
			j.overdrawn[rule.Name] += a.Cost
		}
	}
	rate, burst := envelope.PerSecond(rule.Limit.Rate), float64(rule.Limit.Burst)
	for who, admissions := range guesses {
		perSecond, most := rate, burst
		if o := j.agents[who.agent]; o != nil {
			split := float64((rule.Limit.Burst + o.peers - 1) / o.peers)
			share := o.largest[key]
			perSecond = max(rate*split/burst, float64(share.Rate)/tokens.PerSecond)
			most = split + float64(share.Cap+s.largestCost())
			if who.agent.relay != nil {
				perSecond, most = perSecond+rate*float64(len(o.guessers)), most+burst*float64(len(o.guessers))
			}
		}
		span := envelope.Bucket(admissions, perSecond*(1+maxDrift), most)
		if rule.Limit.Kind == rules.Quota {
			// A host's part starts afresh with each outage, but from what is left. So it stays within one quota.
			span = j.fullestPeriod(admissions, rule.Limit)
		}
		if span.Over() {
			j.fail("rule %s, key %s, in an outage: %v", rule.Name, key.Name, span)
		}
	}
}

// fullestPeriod leaves out the calls of which no leader could tell on which day they came.
func (j *judge) fullestPeriod(admissions []envelope.Admission, limit rules.Limit) envelope.Span {
	t := j.trial
	dated := slices.DeleteFunc(slices.Clone(admissions), func(a envelope.Admission) bool {
		return a.Call < t.midnight+t.midnightDoubt && a.Return >= t.midnight-t.midnightDoubt
	})
	return envelope.Quota(dated, limit, t.start)
}
