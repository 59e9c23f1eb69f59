package ctl

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

type overrideCommands struct {
	Set    setOverrideCommand    `cmd:"" default:"withargs" help:"Set an override, also on a rule of the leader's file."`
	Delete deleteOverrideCommand `cmd:"" help:"End the override in force for a key. One that it hid comes back."`
	List   listOverridesCommand  `cmd:"" help:"List a rule's overrides, in the order in which they are tried."`
}

type overrideArguments struct {
	ruleArgument
	Key string `arg:"" help:"The key, or a pattern in which * stands for any text."`
}

func (a overrideArguments) request(method string) request {
	return request{method: method, path: rulePath(a.Rule) + "/override", query: url.Values{"key": {a.Key}}}
}

type setOverrideCommand struct {
	overrideArguments
	Limit    string         `arg:"" help:"A rate, a quota or a number of permits, as the rule has; or unlimited."`
	Burst    rulespec.Count `placeholder:"N" help:"The burst, if not the limit's count."`
	Timezone string         `placeholder:"ZONE" help:"A quota's time zone, if not the rule's."`
	For      string         `xor:"expiry" placeholder:"DURATION" help:"End the override after this long, such as 90m or 48h."`
	Until    time.Time      `xor:"expiry" placeholder:"TIME" help:"End the override at this time, such as 2030-01-31T18:00:00Z."`
	editFlags
}

func (c *setOverrideCommand) Run(s *session) error {
	// The list leaves out the overrides, of which the rule may have very many.
	list, err := call[admin.RuleList](s, get("/v1/rules", url.Values{"prefix": {c.Rule}}))
	if err != nil {
		return err
	}
	body := admin.OverrideRequest{LimitSpec: rulespec.LimitSpec{Burst: c.Burst, Timezone: c.Timezone}, For: c.For, Expires: c.Until}
	var kind string
	if i := slices.IndexFunc(list.Rules, func(r admin.Rule) bool { return r.Name == c.Rule }); i >= 0 {
		kind = list.Rules[i].Limit.Kind
	}
	switch unlimited := strings.EqualFold(c.Limit, rules.Unlimited.String()); {
	case kind == rules.Quota.String() && !unlimited:
		body.Quota = c.Limit
	case kind == rules.Concurrency.String() && !unlimited:
		body.Concurrency = rulespec.Count(c.Limit)
	default:
		body.Limit = c.Limit
	}
	old, err := call[admin.Override](s, c.request(http.MethodGet))
	if exit, _ := errors.AsType[exitError](err); err != nil && exit.code != exitNotFound {
		return err
	}
	put, err := withJSON(c.request(http.MethodPut), body)
	if err != nil {
		return err
	}
	put.expected = old.Version
	return s.edit(c.editFlags, put)
}

type deleteOverrideCommand struct {
	overrideArguments
	editFlags
}

func (c *deleteOverrideCommand) Run(s *session) error {
	return s.edit(c.editFlags, c.request(http.MethodDelete))
}

type listOverridesCommand struct{ ruleArgument }

func (c *listOverridesCommand) Run(s *session) error {
	rule, err := call[admin.Rule](s, get(rulePath(c.Rule), nil))
	if err != nil {
		return err
	}
	overrides := append([]rulespec.Override{}, rule.Spec.Overrides...)
	return s.show(overrides, func(w io.Writer) {
		if len(overrides) == 0 {
			fmt.Fprintf(w, "Rule %q has no overrides.\n", c.Rule)
			return
		}
		row(w, "KEY", "LIMIT", "EXPIRES")
		for _, o := range overrides {
			row(w, keyText(o.Key), rulespec.Override{LimitSpec: o.LimitSpec}, cmp.Or(timeText(o.Expires), "never"))
		}
	})
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}
