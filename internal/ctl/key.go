package ctl

import (
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/rules"
)

const checkPath = "/v1/check"

type keyArguments struct {
	ruleArgument
	Key string `arg:"" help:"The key; '' is the empty one."`
}

func (a keyArguments) body() admin.KeyRequest { return admin.KeyRequest{Rule: a.Rule, Key: a.Key} }

type explainCommand struct{ keyArguments }

func (c *explainCommand) Run(s *session) error {
	return s.explain(get("/v1/explain", url.Values{"rule": {c.Rule}, "key": {c.Key}}))
}

type resetCommand struct{ keyArguments }

func (c *resetCommand) Run(s *session) error {
	reset, err := withJSON(request{method: http.MethodPost, path: "/v1/reset"}, c.body())
	if err != nil {
		return err
	}
	return s.explain(reset)
}

func (s *session) explain(r request) error {
	e, err := call[admin.Explanation](s, r)
	if err != nil {
		return err
	}
	return s.show(e, func(w io.Writer) {
		row(w, "Rule:", fmt.Sprintf("%s (%s, on outage %s%s)", e.Rule, e.Mode, e.OnOutage, either(e.Shadow, ", shadow: nothing is refused", "")))
		row(w, "Key:", keyText(e.Key.Key))
		row(w, "Limit:", e.Limit.Text)
		row(w, "Because:", reason(e))
		if e.Limit.Kind != rules.Unlimited.String() {
			writeLevel(w, e)
			writeLocality(w, e)
			writeHosts(w, e)
		}
	})
}

func reason(e admin.Explanation) string {
	source := either(e.Source == "file", "in the rules file", "through the API")
	if !e.Expires.IsZero() {
		source += " until " + timeText(e.Expires)
	}
	switch e.Matched {
	case "key":
		return fmt.Sprintf("this key has an override, set %s; the rule's own limit is %s", source, e.RuleLimit.Text)
	case "pattern":
		return fmt.Sprintf("it matches the override %q, set %s; the rule's own limit is %s", e.Override, source, e.RuleLimit.Text)
	case "descriptor":
		return "Envoy's descriptor carries this limit"
	}
	return "no override matches, so the rule's own limit applies, set " + source
}

func writeLevel(w io.Writer, e admin.Explanation) {
	if e.Level < 0 {
		row(w, "Level:", fmt.Sprintf("%d in debt, which must be repaid first", -e.Level))
	} else {
		row(w, "Level:", fmt.Sprintf("%d of %d left, %d in the reserve", e.Level, e.Limit.Burst, e.Reserve))
	}
	if e.Withheld > 0 {
		used := max(e.Limit.Burst-e.Level-e.Withheld, 0)
		row(w, "Withheld:", fmt.Sprintf("%d that processes held when they died; %d were reported as used", e.Withheld, used))
	}
	if !e.Turns.IsZero() {
		row(w, "Refills:", timeText(e.Turns))
	}
	row(w, "Lately:", fmt.Sprintf("%s/s admitted, %s/s refused", number(e.Admitted), number(e.Refused)))
	if e.PausedMillis > 0 {
		row(w, "Paused:", fmt.Sprint("for another ", millis(e.PausedMillis)))
	}
	if e.Waiting > 0 {
		row(w, "Waiting:", count(e.Waiting, "ask"))
	}
	if e.Hashed {
		row(w, "Hashed:", "the rule has no room for more keys, so this key shares its bucket with others")
	}
}

func writeHosts(w io.Writer, e admin.Explanation) {
	fmt.Fprintln(w)
	if len(e.Hosts) == 0 {
		fmt.Fprintln(w, "No host holds a share.")
		return
	}
	unit := either(e.Limit.Kind == rules.Concurrency.String(), "", "/s")
	row(w, "HOST", "DEMAND", "SHARE", "CAP", "HELD BACK")
	for _, host := range e.Hosts {
		demand := either(host.Unbounded, "all it can get", number(host.Demand)+unit)
		row(w, host.Name, demand, number(host.Share)+unit, host.Cap, either(host.HeldBack, "yes", "no"))
	}
}

type checkCommand struct {
	keyArguments
	Cost int64 `default:"1" help:"Tokens to spend; 0 only looks."`
}

func (c *checkCommand) Run(s *session) error {
	check, err := withJSON(request{method: http.MethodPost, path: checkPath}, admin.CheckRequest{KeyRequest: c.body(), Cost: c.Cost})
	if err != nil {
		return err
	}
	d, err := call[admin.Decision](s, check)
	if err != nil {
		return err
	}
	err = s.show(d, func(w io.Writer) {
		fmt.Fprintf(w, "%s: %d remaining", either(d.Allowed, "allowed", "refused"), d.Remaining)
		if !d.Allowed {
			fmt.Fprint(w, ", retry after ", millis(d.RetryAfterMillis))
		}
		fmt.Fprintln(w, either(d.Shadowed, " (a shadow rule, which would have refused)", "")+either(d.Outage, " (decided in an outage)", ""))
	})
	if err == nil && !d.Allowed {
		return exitError{code: exitRefused}
	}
	return err
}
