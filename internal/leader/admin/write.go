package admin

import (
	"math"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

// Result is the answer to an edit.
type Result struct {
	rulestore.Change
	DryRun bool `json:"dry_run"`
	// Version is that of what the edit is about, as it now stands. After a dry
	// run, sending it as If-Match commits exactly the change that was shown.
	Version rulestore.Version `json:"version"`
}

// OverrideRequest sets an override, for good, until Expires, or For a duration.
type OverrideRequest struct {
	rulespec.LimitSpec
	Expires time.Time `json:"expires,omitzero"`
	For     string    `json:"for,omitempty"`
}

// commit makes or previews an edit, and answers with the version that versionOf finds.
func (a *api) commit(c *call, edit rulestore.Edit, versionOf func(*rules.Set) rulestore.Version) error {
	dryRun, err := c.flag("dry_run")
	if err != nil {
		return err
	}
	run := a.Store.Commit
	if dryRun {
		run = a.Store.Preview
	}
	change, state, err := run(c.r.Context(), c.author(), edit)
	if err != nil {
		return err
	}
	result := Result{change, dryRun, versionOf(state.Rules)}
	c.setVersion(result.Version)
	return c.reply(result)
}

func ruleVersion(name string) func(*rules.Set) rulestore.Version {
	return func(set *rules.Set) rulestore.Version { return rulestore.RuleVersion(set.Get(name)) }
}

func overrideVersion(name, key string) func(*rules.Set) rulestore.Version {
	return func(set *rules.Set) rulestore.Version { return rulestore.OverrideVersion(set.Get(name), key) }
}

func scopeVersion(scope rulestore.Scope) func(*rules.Set) rulestore.Version {
	return func(set *rules.Set) rulestore.Version {
		return rulestore.SetVersion(ruleset.WithPrefix(set, scope.Prefixes...))
	}
}

// mayWrite refuses a rule through which a confined caller would reach further.
// A descriptor can hide or replace another team's, so a new one must lie within
// the caller's prefixes too.
func (a *api) mayWrite(c *call, rule *rules.Rule) error {
	if err := c.reach(rule.Name); err != nil {
		return err
	}
	envoy := ruleset.Head(rule).Envoy
	if envoy == nil || !c.id.Confined() {
		return nil
	}
	state, err := a.known()
	if err != nil {
		return err
	}
	if old := state.Rules.Get(rule.Name); old != nil && reflect.DeepEqual(ruleset.Head(old).Envoy, envoy) {
		return nil
	}
	for _, name := range slices.Concat([]string{envoy.Domain}, envoy.Replaces) {
		if err := c.reach(name); err != nil {
			return fail(http.StatusForbidden, "rule %q: an Envoy domain or a replaced rule: %v", rule.Name, err)
		}
	}
	return nil
}

func (a *api) putRule(c *call) error {
	name := c.r.PathValue("name")
	if err := c.reach(name); err != nil {
		return err
	}
	rule, err := a.readRule(c, name)
	if err != nil {
		return err
	}
	if err := a.mayWrite(c, rule); err != nil {
		return err
	}
	return a.commit(c, rulestore.PutRule(rule, c.expected(rulestore.Absent)), ruleVersion(name))
}

func (a *api) deleteRule(c *call) error {
	name := c.r.PathValue("name")
	if err := c.reach(name); err != nil {
		return err
	}
	return a.commit(c, rulestore.DeleteRule(name, c.expected(rulestore.Any)), ruleVersion(name))
}

func (c *call) overrideTarget() (name, key string, err error) {
	name = c.r.PathValue("name")
	if err := c.reach(name); err != nil {
		return "", "", err
	}
	key, err = c.overrideKey()
	return name, key, err
}

func (a *api) putOverride(c *call) error {
	name, key, err := c.overrideTarget()
	if err != nil {
		return err
	}
	var request OverrideRequest
	if err := c.decode(&request); err != nil {
		return err
	}
	if request.For != "" {
		duration, err := time.ParseDuration(request.For)
		if err != nil || duration < time.Second || !request.Expires.IsZero() {
			return fail(http.StatusBadRequest, "for must be a duration of at least 1s, such as 90m or 48h, and cannot go with expires")
		}
		request.Expires = time.Now().Add(duration).Round(time.Second)
	}
	o := rulespec.Override{Key: key, LimitSpec: request.LimitSpec, Expires: request.Expires}
	return a.commit(c, rulestore.PutOverride(name, o, c.expected(rulestore.Absent)), overrideVersion(name, key))
}

func (a *api) deleteOverride(c *call) error {
	name, key, err := c.overrideTarget()
	if err != nil {
		return err
	}
	return a.commit(c, rulestore.DeleteOverride(name, key, c.expected(rulestore.Any)), overrideVersion(name, key))
}

func (c *call) scope() (rulestore.Scope, error) {
	prefixes, err := c.prefixes()
	return rulestore.Scope{Prefixes: prefixes, Expected: c.expected(rulestore.Any)}, err
}

func (a *api) apply(c *call) error {
	scope, err := c.scope()
	if err != nil {
		return err
	}
	prune, err := c.flag("prune")
	if err != nil {
		return err
	}
	set, err := a.readRules(c, rules.Parse)
	if err != nil {
		return err
	}
	within := access.Identity{Role: access.Admin, Prefixes: scope.Prefixes}
	for rule := range set.All() {
		if err := a.mayWrite(c, rule); err != nil {
			return err
		}
		if !within.Sees(rule.Name) {
			return fail(http.StatusBadRequest, "rule %q does not start with the prefix %q", rule.Name, c.query.Get("prefix"))
		}
	}
	return a.commit(c, rulestore.Apply(set, prune, scope), scopeVersion(scope))
}

func (a *api) rollback(c *call) error {
	scope, err := c.scope()
	if err != nil {
		return err
	}
	revision, err := c.number("revision", -1, 0, math.MaxInt64)
	if err != nil {
		return err
	}
	present, err := a.known()
	if err != nil {
		return err
	}
	if err := a.reserveCopyOfSet(c, present.Rules); err != nil {
		return err
	}
	edit, err := a.Store.Rollback(c.r.Context(), revision, scope)
	if err != nil {
		return err
	}
	return a.commit(c, edit, scopeVersion(scope))
}
