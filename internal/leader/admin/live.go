package admin

import (
	"context"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/ration-limiter/ration/internal/base/version"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/ledger"
	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

const (
	defaultTop = 20
	maxTop     = 1000
	// forwardTimeout bounds the wait for a leader that is frozen or cut off.
	forwardTimeout = 5 * time.Second
	// forwardedHeader marks a forwarded request, so that two standbys that
	// each take the other for the leader do not pass it back and forth.
	forwardedHeader = "Ration-Forwarded"
)

// Live is the replica that the API runs in.
type Live interface {
	// Cluster is what this replica knows of the others.
	Cluster() Cluster
	// Ledger returns the ledger and the time on its clock, or nil on a standby.
	Ledger() (ledger *ledger.Ledger, now time.Duration)
	// Check decides as an agent would. It is called only on the leader, for a
	// known rule that is not a concurrency rule and a cost that can fit.
	Check(ctx context.Context, rule, key string, cost int64) (Decision, error)
}

// Cluster is one replica's view of the replicas.
type Cluster struct {
	Replicas []Replica
	// Unconfirmed is set while this replica leads but cannot reach etcd.
	Unconfirmed bool
	// RulesFileError says why this replica's rules file is not in force, or is nil.
	RulesFileError error
}

// view is a request for a live view, on the leader.
type view struct {
	*call
	ledger *ledger.Ledger
	now    time.Duration
}

// onLeader answers here on the leader, and from the leader on a standby.
func (a *api) onLeader(answer func(view) error) func(*call) error {
	return func(c *call) error {
		if ledger, now := a.Live.Ledger(); ledger != nil {
			return answer(view{c, ledger, now})
		}
		return a.forward(c)
	}
}

func (a *api) forward(c *call) error {
	replicas := a.Live.Cluster().Replicas
	i := slices.IndexFunc(replicas, func(r Replica) bool { return r.Leader })
	if i < 0 || c.r.Header.Get(forwardedHeader) != "" {
		return fail(http.StatusServiceUnavailable, "no replica leads at the moment: try again, and check etcd if this lasts")
	}
	leader, err := url.Parse(replicas[i].URL)
	if err == nil {
		ctx, cancel := context.WithTimeout(c.r.Context(), forwardTimeout)
		defer cancel()
		proxy := httputil.ReverseProxy{
			Transport: a.Transport,
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(leader)
				r.Out.Header.Set(forwardedHeader, "1")
				// This replica has checked the origin, which is not the leader's.
				r.Out.Header.Del("Origin")
			},
			ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
		}
		proxy.ServeHTTP(c.w, c.r.WithContext(ctx))
	}
	if err != nil {
		return fail(http.StatusServiceUnavailable, "this standby cannot reach the leader at %s: %v", replicas[i].URL, err)
	}
	return nil
}

func (a *api) status(v view) error {
	ledger, cluster := v.ledger.Status(), a.Live.Cluster()
	status := Status{
		Version: version.String(), Term: ledger.Term, IntervalMillis: ledger.Interval.Milliseconds(),
		Unconfirmed: cluster.Unconfirmed, Recovering: ledger.Recovering, MissingAgents: ledger.Missing,
		Replicas: append([]Replica{}, cluster.Replicas...), Agents: make([]Agent, len(ledger.Agents)),
	}
	for i, agent := range ledger.Agents {
		status.Agents[i] = Agent{agentID(agent.ID), agent.Name, agent.Connected, agent.Keys, agent.Backlog}
	}
	slices.SortFunc(status.Agents, compareAgents)
	if state, _ := a.Store.Current(); state != nil {
		status.Revision, status.Rules = state.Revision, ruleset.WithPrefix(state.Rules, v.id.Prefixes...).Len()
	}
	if cluster.RulesFileError != nil {
		status.RulesFileError = "the rules file is not in force; a token without prefixes can see why"
		if !v.id.Confined() {
			status.RulesFileError = cluster.RulesFileError.Error()
		}
	}
	return v.reply(status)
}

// included returns the test for the rules that a request asks about and may see.
func (v view) included() (func(rule string) bool, error) {
	only := v.query.Get("rule")
	if only == "" {
		return v.id.Sees, nil
	}
	return func(rule string) bool { return rule == only }, v.reach(only)
}

func (a *api) totals(v view) error {
	include, err := v.included()
	if err != nil {
		return err
	}
	state, err := a.known()
	if err != nil {
		return err
	}
	totals := Totals{Term: v.ledger.Status().Term, ClockMillis: v.now.Milliseconds(), Rules: []RuleTotals{}}
	for _, r := range v.ledger.Rules() {
		if rule := state.Rules.Get(r.Rule); rule != nil && include(r.Rule) {
			allowances := allowancesOf(v.ledger.Allowances(v.now, r.Rule))
			totals.Rules = append(totals.Rules, RuleTotals{r.Rule, limitOf(rule.Limit), r.Admitted, r.Refused, r.Hashed, r.Keys, r.Local, allowances})
		}
	}
	return v.reply(totals)
}

func (a *api) top(v view) error {
	include, err := v.included()
	if err != nil {
		return err
	}
	n, err := v.number("n", defaultTop, 1, maxTop)
	if err != nil {
		return err
	}
	// A survey visits every key, so viewers take turns and use one core at most.
	if err := a.surveys.Acquire(v.r.Context(), 1); err != nil {
		return err
	}
	ranking := v.ledger.Survey(v.now, int(n), include)
	a.surveys.Release(1)
	return v.reply(Top{Busiest: keysOf(ranking.Busiest), MostRefused: keysOf(ranking.MostRefused)})
}

// ruleOf returns the rule of a key that the caller may reach.
func (a *api) ruleOf(c *call, key protocol.Key) (*rulestore.State, *rules.Rule, error) {
	if err := c.reach(key.Rule); err != nil {
		return nil, nil, err
	}
	if len(key.Name) > rules.MaxKeyBytes {
		return nil, nil, fail(http.StatusBadRequest, "the key is longer than %d bytes", rules.MaxKeyBytes)
	}
	state, err := a.known()
	if err != nil {
		return nil, nil, err
	}
	rule := state.Rules.Get(key.Rule)
	if rule == nil {
		return nil, nil, rulestore.NoSuchRule(key.Rule)
	}
	return state, rule, nil
}

func (a *api) explain(v view) error {
	return a.explainKey(v, protocol.Key{Rule: v.query.Get("rule"), Name: v.query.Get("key")})
}

func (a *api) explainKey(v view, key protocol.Key) error {
	state, rule, err := a.ruleOf(v.call, key)
	if err != nil {
		return err
	}
	status, ok := v.ledger.Explain(v.now, key)
	if !ok {
		return fail(http.StatusServiceUnavailable, "rule %q has not reached the leader yet: try again", key.Rule)
	}
	explanation := explanationOf(state, rule, status)
	explanation.RuleLately = Lately(v.ledger.Lately(v.now, key.Rule))
	explanation.Allowances = allowancesOf(v.ledger.Allowances(v.now, key.Rule))
	return v.reply(explanation)
}

func (a *api) reset(v view) error {
	var request KeyRequest
	if err := v.decode(&request); err != nil {
		return err
	}
	key := protocol.Key{Rule: request.Rule, Name: request.Key}
	if _, _, err := a.ruleOf(v.call, key); err != nil {
		return err
	}
	v.ledger.Reset(v.now, key)
	a.Log.Info("reset a key", zap.String("author", v.author()), zap.String("rule", key.Rule), zap.String("key", key.Name))
	return a.explainKey(v, key)
}

func (a *api) check(v view) error {
	request := CheckRequest{Cost: 1}
	if err := v.decode(&request); err != nil {
		return err
	}
	_, rule, err := a.ruleOf(v.call, protocol.Key{Rule: request.Rule, Name: request.Key})
	if err != nil {
		return err
	}
	switch limit := rule.Match(request.Key).Limit; {
	case rule.Limit.Kind == rules.Concurrency:
		return fail(http.StatusBadRequest, "rule %q counts permits, which a check cannot hold: use explain", rule.Name)
	case request.Cost < 0 || request.Cost > rules.MaxTokens:
		return fail(http.StatusBadRequest, "the cost must be between 0 and %d", int64(rules.MaxTokens))
	case limit.Kind != rules.Unlimited && limit.Burst > 0 && request.Cost > limit.Burst:
		return fail(http.StatusBadRequest, "a cost of %d can never fit in %s", request.Cost, limit)
	}
	decision, err := a.Live.Check(v.r.Context(), request.Rule, request.Key, request.Cost)
	if err != nil {
		return fail(http.StatusServiceUnavailable, "the leader could not decide: %v", err)
	}
	if decision.Rule = request.Rule; !decision.Allowed {
		return v.replyWith(http.StatusTooManyRequests, decision)
	}
	return v.reply(decision)
}
