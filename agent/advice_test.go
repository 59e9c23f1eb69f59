package agent_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/rules"
)

// These tests tell random stories of two hosts, and compare the Remaining and
// RetryAfter of every decision with one central count.

var adviceSeeds = flag.Uint64("advice-seeds", 12, "the number of stories for each limit")

var adviceLimits = []string{
	"limit: 10/5s", "limit: 20/s, burst: 100", "limit: 60/4s, strict: true", "quota: 200/hour", "concurrency: 4",
}

const (
	// otherRule is AllowAll's second check.
	otherRule = "{name: other, limit: 12/6s, strict: true}"
	// quietGap between calls keeps a key from getting busy.
	quietGap = 1500 * time.Millisecond
	// refusalAge is how old a refusal may be that an agent repeats by itself.
	refusalAge = protocol.MaxBlock + news
	// longestRetry is the longest that a story really waits. The central count judges longer waits.
	longestRetry = 20 * time.Second
)

func TestAQuietKeysRemainingIsExactAndItsRetryAfterIsEnough(t *testing.T) { tellStories(t, true) }

func TestABusyKeyInventsNoRemainderAndItsRetryAfterIsEnough(t *testing.T) { tellStories(t, false) }

func tellStories(t *testing.T, quiet bool) {
	t.Helper()
	for _, limit := range adviceLimits {
		for seed := range *adviceSeeds {
			t.Run(fmt.Sprintf("%s, seed %d", strings.ReplaceAll(limit, "/", " per "), seed), func(t *testing.T) {
				t.Parallel()
				p := plot{limit: limit, relayed: seed%2 == 1, quiet: quiet}
				require.NoError(t, p.tell(t, p.steps(t, seed)))
			})
		}
	}
}

// plot is the setting of a story.
type plot struct {
	limit          string
	relayed, quiet bool
}

// step is a call that a host makes some times over, each after a gap.
type step struct {
	gap         time.Duration
	host, times int
	verb        string
	// amount is a second number: the other rule's cost, a reservation's actual cost, or tenths of a second.
	cost, amount int64
	// retries is set if the host waits as a refusal tells it to, and calls again.
	retries bool
}

func (p plot) rules() string { return fmt.Sprintf("{name: api, %s}, %s", p.limit, otherRule) }

func (p plot) steps(t *testing.T, seed uint64) []step {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	limit := parse(t, p.rules()).Get("api").Limit
	verbs := []string{"allow", "allow", "allow", "peek", "reserve", "all", "all", "wait", "charge", "refund", "pause"}
	if limit.Kind == rules.Concurrency {
		verbs = []string{"acquire", "acquire", "acquire", "peek", "release", "release", "pause"}
	}
	steps := make([]step, 30)
	for i := range steps {
		s := step{gap: quietGap, host: random.IntN(2), times: 1, verb: verbs[random.IntN(len(verbs))], retries: random.IntN(3) == 0}
		s.cost = 1 + random.Int64N(limit.Burst)>>random.IntN(4)
		s.amount = 1 + random.Int64N(12)
		if !p.quiet {
			s.gap = time.Duration(1+random.IntN(1000)>>random.IntN(8)) * time.Millisecond
		}
		if !p.quiet && random.IntN(6) == 0 {
			s = step{gap: 20 * time.Millisecond, host: s.host, times: 12, verb: verbs[0], cost: 1}
		}
		steps[i] = s
	}
	return steps
}

// story is a plot as it is told.
type story struct {
	plot
	*fleet
	counts  map[string]*central
	permits [2][]*agent.Permit
	// pausedAt is when each host last paused the key.
	pausedAt [2]time.Time
	log      strings.Builder
}

func (p plot) tell(t *testing.T, steps []step) (err error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour - 15*time.Second) // The quota turns within the story.
		s := &story{plot: p, fleet: newFleet(t, p.relayed, 2, p.rules()), counts: map[string]*central{}}
		for _, rule := range []string{"api", "other"} {
			s.counts[rule] = &central{limit: s.fleet.rules.Get(rule).Limit}
		}
		for _, step := range steps {
			for range step.times {
				time.Sleep(step.gap)
				if err = s.play(step); err != nil {
					err = fmt.Errorf("%w\n%s", err, &s.log)
					return
				}
			}
		}
	})
	return err
}

func (s *story) say(step step, format string, values ...any) {
	fmt.Fprintf(&s.log, "%v host %d: %s %s\n", time.Since(s.epoch), step.host, step.verb, fmt.Sprintf(format, values...))
}

func (s *story) play(step step) error {
	limiter, count := s.hosts[step.host].Limiter("api"), s.counts["api"]
	ctx := context.Background()
	switch step.verb {
	case "charge":
		if count.level(time.Now()) < -float64(count.limit.Burst) {
			return nil // Much more debt would be forgiven.
		}
		s.say(step, "%d", 2*step.cost)
		count.add(step.host, 2*step.cost)
		return limiter.Charge(ctx, "", 2*step.cost)
	case "refund":
		s.say(step, "%d", step.cost)
		count.add(step.host, -step.cost)
		return limiter.Refund(ctx, "", step.cost)
	case "pause":
		span := time.Duration(step.amount) * 200 * time.Millisecond
		s.say(step, "%v", span)
		s.pausedAt[step.host] = time.Now()
		if until := time.Now().Add(span); until.After(count.pausedUntil) {
			count.pausedUntil = until
		}
		return limiter.Pause(ctx, "", span)
	case "release":
		if held := s.permits[step.host]; len(held) > 0 {
			s.say(step, "")
			held[0].Release()
			s.permits[step.host] = held[1:]
			count.add(step.host, -1)
		}
		return nil
	}
	return s.decideAndRetry(step)
}

func (s *story) decideAndRetry(step step) error {
	decision, err := s.decide(step)
	if err != nil || decision.Allowed || s.newsOnItsWay(step) || s.counts["api"].awaitsRelease() {
		return err
	}
	retryAt := time.Now().Add(decision.RetryAfter + blur)
	for rule, cost := range step.costs() {
		count := s.counts[rule]
		if count.level(retryAt) < float64(max(cost, 1)) || retryAt.Before(count.pausedUntil) {
			return fmt.Errorf("the wait is too short for the central count of %s", rule)
		}
	}
	if !step.retries || decision.RetryAfter > longestRetry {
		return nil
	}
	time.Sleep(decision.RetryAfter)
	step.amount = step.retryAmount()
	if decision, err = s.decide(step); err == nil && !decision.Allowed {
		return errors.New("refused again after RetryAfter")
	}
	return err
}

// newsOnItsWay reports whether the other host has done something that this one cannot know of yet.
func (s *story) newsOnItsWay(step step) bool {
	spent := s.counts["api"].spentElsewhere(step.host, refusalAge) + s.counts["other"].spentElsewhere(step.host, refusalAge)
	return spent > 0 || time.Since(s.pausedAt[1-step.host]) <= refusalAge
}

// retryAmount settles a retried reservation at its estimate. It is made as a quota
// turns, so nobody can tell to which period a refund would belong.
func (s step) retryAmount() int64 {
	if s.verb == "reserve" {
		return s.cost
	}
	return s.amount
}

// costs returns what a call needs of each rule.
func (s step) costs() map[string]int64 {
	switch s.verb {
	case "peek":
		return map[string]int64{"api": 0}
	case "acquire":
		return map[string]int64{"api": 1}
	case "all":
		return map[string]int64{"api": s.cost, "other": s.amount}
	}
	return map[string]int64{"api": s.cost}
}

// decide makes a call, counts it, and judges its Remaining.
func (s *story) decide(step step) (agent.Decision, error) {
	decision, settle, err := s.call(step)
	s.say(step, "%v = %+v", step.costs(), decision)
	if err != nil {
		return decision, err
	}
	if decision.Allowed {
		for rule, cost := range step.costs() {
			s.counts[rule].add(step.host, cost)
		}
	}
	if step.verb != "wait" {
		err = s.judgeRemaining(step, decision)
	}
	if decision.Allowed && settle != nil {
		s.say(step, "settles at %d", step.amount)
		s.counts["api"].add(step.host, step.amount-step.cost)
		err = errors.Join(err, settle(step.amount))
	}
	return decision, err
}

func (s *story) call(step step) (_ agent.Decision, settle func(int64) error, _ error) {
	host, ctx := s.hosts[step.host], context.Background()
	limiter := host.Limiter("api")
	switch step.verb {
	case "all":
		decision, err := host.AllowAll(ctx, agent.Check{Rule: "api", Cost: step.cost}, agent.Check{Rule: "other", Cost: step.amount})
		return decision, nil, err
	case "peek":
		decision, err := limiter.Peek(ctx, "")
		return decision, nil, err
	case "reserve":
		reservation, err := limiter.Reserve(ctx, "", step.cost)
		return reservation.Decision, reservation.Settle, err
	case "acquire":
		permit, err := limiter.TryAcquire(ctx, "")
		if permit.Allowed {
			s.permits[step.host] = append(s.permits[step.host], permit)
		}
		return permit.Decision, nil, err
	case "wait":
		decision, err := waitBriefly(limiter, step.cost)
		return decision, nil, err
	}
	decision, err := limiter.AllowN(ctx, "", step.cost)
	return decision, nil, err
}

// waitBriefly gives what WaitN says as a decision. A call that times out names no wait, so it gets one that is surely enough.
func waitBriefly(limiter *agent.Limiter, cost int64) (agent.Decision, error) {
	ctx, cancel := context.WithTimeout(context.Background(), protocol.MinAskTimeout)
	defer cancel()
	err := limiter.WaitN(ctx, "", cost)
	var shed *agent.ShedError
	switch {
	case errors.As(err, &shed):
		return agent.Decision{RetryAfter: shed.RetryAfter}, nil
	case errors.Is(err, context.DeadlineExceeded):
		return agent.Decision{RetryAfter: 24 * time.Hour}, nil
	}
	return agent.Decision{Allowed: true}, err
}

// judgeRemaining allows for what the other host has spent too lately to be known here.
func (s *story) judgeRemaining(step step, decision agent.Decision) error {
	count := s.counts[decision.Rule]
	least, most := count.tokens()
	age := news
	if !decision.Allowed {
		age = refusalAge
	}
	most += count.spentElsewhere(step.host, age)
	if decision.Remaining > most {
		return fmt.Errorf("too much remains: the central count has at most %d", most)
	}
	paused := time.Now().Before(count.pausedUntil.Add(blur))
	if s.quiet && !paused && decision.Remaining < least {
		return fmt.Errorf("too little remains: the central count has %d", least)
	}
	return nil
}
