package admin

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

const (
	// StaleHeader marks an answer from memory, given because etcd did not answer.
	StaleHeader = "Ration-Stale"
	// freshWithin is how long a read waits for etcd before it answers from memory.
	freshWithin = 2 * time.Second
)

// RuleList is the rules that a caller may see.
type RuleList struct {
	Revision int64             `json:"revision"`
	Version  rulestore.Version `json:"version"`
	// Rules come without their overrides.
	Rules []Rule `json:"rules"`
}

// Rule is a rule and what is known about it.
type Rule struct {
	Name    string            `json:"name"`
	Version rulestore.Version `json:"version"`
	// Source is "file" or "api".
	Source    string        `json:"source"`
	Limit     Limit         `json:"limit"`
	Mode      string        `json:"mode"`
	OnOutage  string        `json:"on_outage"`
	Overrides int           `json:"overrides"`
	Spec      rulespec.Rule `json:"spec"`
}

// Override is an override and what is known about it.
type Override struct {
	Version rulestore.Version `json:"version"`
	Source  string            `json:"source"`
	Spec    rulespec.Override `json:"spec"`
	// Then lists the overrides that take over, one after another, when Spec expires.
	Then []rulespec.Override `json:"then,omitempty"`
}

// History is the changes that are still kept, newest first.
type History struct {
	Changes []rulestore.Change `json:"changes"`
}

// Validation counts what a valid rules file holds.
type Validation struct {
	Rules     int `json:"rules"`
	Overrides int `json:"overrides"`
	// Notes name the overrides that have expired.
	Notes []string `json:"notes,omitempty"`
}

// ValidationOf describes the rules of a valid file.
func ValidationOf(set *rules.Set) Validation {
	return Validation{set.Len(), ruleset.TotalOverrides(set), rulestore.Notes(set, time.Now())}
}

func sourceName(fromFile bool) string {
	if fromFile {
		return "file"
	}
	return "api"
}

func sourceOf(state *rulestore.State, rule string) string { return sourceName(state.OwnedByFile(rule)) }

func overrideSource(state *rulestore.State, rule string, o rulespec.Override) string {
	return sourceName(state.OverrideOwnedByFile(rule, o))
}

func ruleView(state *rulestore.State, rule *rules.Rule, spec rulespec.Rule) Rule {
	return Rule{
		rule.Name, rulestore.RuleVersion(rule), sourceOf(state, rule.Name), limitOf(rule.Limit),
		rule.Mode.String(), rule.OnOutage.String(), ruleset.OverrideCount(rule), spec,
	}
}

// known returns the rules in this replica's memory.
func (a *api) known() (*rulestore.State, error) {
	if state, _ := a.Store.Current(); state != nil {
		return state, nil
	}
	return nil, fail(http.StatusServiceUnavailable, "this replica has not read the rules yet: check that it can reach etcd")
}

// fresh returns the rules with every change that any replica has made, if etcd answers.
func (a *api) fresh(c *call) (*rulestore.State, error) {
	ctx, cancel := context.WithTimeout(c.r.Context(), freshWithin)
	defer cancel()
	if state, err := a.Store.Read(ctx); err == nil {
		return state, nil
	}
	c.w.Header().Set(StaleHeader, "true")
	return a.known()
}

// visible returns the rules that the request asks about and may see.
func (a *api) visible(c *call) (*rulestore.State, *rules.Set, error) {
	prefixes, err := c.prefixes()
	if err != nil {
		return nil, nil, err
	}
	state, err := a.fresh(c)
	if err != nil {
		return nil, nil, err
	}
	set := ruleset.WithPrefix(state.Rules, prefixes...)
	c.setVersion(rulestore.SetVersion(set))
	return state, set, nil
}

func (a *api) named(c *call, name string) (*rulestore.State, *rules.Rule, error) {
	if err := c.reach(name); err != nil {
		return nil, nil, err
	}
	state, err := a.fresh(c)
	if err != nil {
		return nil, nil, err
	}
	rule := state.Rules.Get(name)
	if rule == nil {
		return nil, nil, rulestore.NoSuchRule(name)
	}
	return state, rule, nil
}

func (a *api) listRules(c *call) error {
	state, set, err := a.visible(c)
	if err != nil {
		return err
	}
	if err := a.reserve(c, int64(set.Len())*listedRuleBytes); err != nil {
		return err
	}
	list := RuleList{state.Revision, rulestore.SetVersion(set), make([]Rule, 0, set.Len())}
	for rule := range set.All() {
		list.Rules = append(list.Rules, ruleView(state, rule, ruleset.Head(rule)))
	}
	return c.reply(list)
}

func (a *api) getRule(c *call) error {
	state, rule, err := a.named(c, c.r.PathValue("name"))
	if err != nil {
		return err
	}
	if err := a.reserveCopy(c, rule); err != nil {
		return err
	}
	c.setVersion(rulestore.RuleVersion(rule))
	return c.reply(ruleView(state, rule, ruleset.Spec(rule)))
}

// overrideKey is in the query because a key may be empty, or "..".
func (c *call) overrideKey() (string, error) {
	if !c.query.Has("key") {
		return "", fail(http.StatusBadRequest, "parameter key is missing; the empty key is ?key=")
	}
	return c.query.Get("key"), nil
}

func (a *api) getOverride(c *call) error {
	key, err := c.overrideKey()
	if err != nil {
		return err
	}
	state, rule, err := a.named(c, c.r.PathValue("name"))
	if err != nil {
		return err
	}
	overrides := ruleset.Overrides(rule, key)
	if len(overrides) == 0 {
		return rulestore.NoSuchOverride(rule.Name, key)
	}
	version := rulestore.OverrideVersion(rule, key)
	c.setVersion(version)
	return c.reply(Override{version, overrideSource(state, rule.Name, overrides[0]), overrides[0], overrides[1:]})
}

func (a *api) export(c *call) error {
	var text []byte
	if name := c.query.Get("rule"); name != "" {
		_, rule, err := a.named(c, name)
		if err != nil {
			return err
		}
		if err := a.reserveCopy(c, rule); err != nil {
			return err
		}
		if text, err = rulespec.Format(ruleset.Spec(rule)); err != nil {
			return err
		}
		c.setVersion(rulestore.RuleVersion(rule))
	} else {
		_, set, err := a.visible(c)
		if err != nil {
			return err
		}
		if err := a.reserveCopyOfSet(c, set); err != nil {
			return err
		}
		if text, err = ruleset.YAML(set); err != nil {
			return err
		}
	}
	c.send(http.StatusOK, "application/yaml", text)
	return nil
}

func (a *api) validate(c *call) error {
	set, err := a.readRules(c, rules.Parse)
	if err != nil {
		return err
	}
	return c.reply(ValidationOf(set))
}

func (a *api) history(c *call) error {
	prefixes, err := c.prefixes()
	if err != nil {
		return err
	}
	changes, err := a.Store.History(c.r.Context())
	if err != nil {
		return err
	}
	if scope := (access.Identity{Role: access.Read, Prefixes: prefixes}); scope.Confined() {
		for i := range changes {
			changes[i].MoreRules = 0
			changes[i].Rules = slices.DeleteFunc(changes[i].Rules, func(r rulestore.RuleChange) bool { return !scope.Sees(r.Name) })
		}
		changes = slices.DeleteFunc(changes, func(c rulestore.Change) bool { return len(c.Rules) == 0 })
	}
	return c.reply(History{changes})
}
