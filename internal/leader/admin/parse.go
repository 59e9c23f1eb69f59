package admin

import (
	"mime"
	"net/http"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/internal/yamltree"
	"github.com/ration-limiter/ration/rules"
)

// readRules reads a body that holds rules, and parses it when no other is being
// parsed. Nothing is parsed for a caller who has gone by then.
func (a *api) readRules(c *call, parse func([]byte) (*rules.Set, error)) (*rules.Set, error) {
	data, err := c.body(rules.MaxBytes)
	if err != nil {
		return nil, err
	}
	if err := a.parsing.Acquire(c.r.Context(), 1); err != nil {
		return nil, fail(http.StatusServiceUnavailable, "other rules are being parsed: try again")
	}
	defer a.parsing.Release(1)
	if err := a.reserve(c, yamltree.MostMemory(data)); err != nil {
		return nil, err
	}
	return parse(data)
}

// readRule reads a body that is one rule in JSON, or a rules file of one rule in YAML.
func (a *api) readRule(c *call, name string) (*rules.Rule, error) {
	parse := func(data []byte) (*rules.Set, error) { return parseJSONRule(data, name) }
	media, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if media == "application/yaml" {
		parse = rules.Parse
	}
	set, err := a.readRules(c, parse)
	if err != nil {
		return nil, err
	}
	if set.Len() != 1 || set.Get(name) == nil {
		return nil, fail(http.StatusBadRequest, "the file must hold rule %q and no other", name)
	}
	return set.Get(name), nil
}

func parseJSONRule(data []byte, name string) (*rules.Set, error) {
	if refusal := yamltree.CheckSize(data); refusal != nil {
		return nil, fail(http.StatusBadRequest, "%w", refusal)
	}
	spec := rulespec.Rule{Name: name}
	if err := decodeJSON(data, &spec); err != nil {
		return nil, err
	}
	if spec.Name != name {
		return nil, fail(http.StatusBadRequest, "the body names rule %q, but the path names %q", spec.Name, name)
	}
	return ruleset.New(spec)
}
