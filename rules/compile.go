package rules

import (
	"cmp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	// MaxNameBytes is the longest name of a rule.
	MaxNameBytes = 256
	// DefaultMaxKeys is the cap on a rule's live keys unless max_keys sets one.
	DefaultMaxKeys = 4_000_000

	largestMaxKeys   = 1_000_000_000
	maxTargetLatency = time.Hour
)

// Compile checks a rule and prepares it for matching. A mistake is an *Error.
func Compile(spec Spec) (*Rule, error) {
	rule, err := compile(spec)
	if err != nil {
		return nil, err
	}
	return rule, nil
}

func compile(spec Spec) (*Rule, *Error) {
	if err := checkName("name", spec.Name); err != nil {
		return nil, err
	}
	rule, err := compileHead(spec)
	if err != nil {
		return nil, err.inRule(spec.Name)
	}
	seen := make(map[string]bool, len(spec.Overrides))
	for _, o := range spec.Overrides {
		if seen[o.Key] {
			return nil, mistake("key", "is overridden twice").inOverride(o.Key).inRule(spec.Name)
		}
		seen[o.Key] = true
	}
	return rule.withOverrides(spec.Overrides, nil)
}

func checkName(field, name string) *Error {
	switch {
	case name == "":
		return mistake(field, "is missing")
	case len(name) > MaxNameBytes:
		return mistake(field, "%s is longer than %d bytes", quote(name), MaxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, isControl):
		return mistake(field, "%s holds a control character or is not UTF-8", quote(name))
	case strings.TrimSpace(name) != name:
		return mistake(field, "%s starts or ends with a space", quote(name))
	case name == "." || name == ".." || name == "/":
		return mistake(field, "%s cannot be part of a URL: choose another", quote(name))
	}
	return nil
}

func isControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// compileHead compiles all of a rule but its overrides.
func compileHead(spec Spec) (*Rule, *Error) {
	own, err := compileLimit(spec.LimitSpec, spec.Strict)
	if err != nil {
		return nil, err
	}
	if spec.Strict && own.limit.Kind != Strict {
		return nil, mistake("strict", "goes only with a limit such as 100/min")
	}
	rule := &Rule{
		Name: spec.Name, Limit: own.limit, Shadow: spec.Shadow, MaxKeys: DefaultMaxKeys,
		head: Spec{Name: spec.Name, LimitSpec: own.spec, Strict: spec.Strict, Shadow: spec.Shadow},
	}
	if err := rule.setPolicy(spec); err != nil {
		return nil, err
	}
	if spec.Envoy != nil {
		if rule.head.Envoy, err = compileEnvoy(spec.Envoy, rule); err != nil {
			return nil, err
		}
	}
	rule.hashHead()
	return rule, nil
}

func (r *Rule) setPolicy(spec Spec) *Error {
	usual := Deny
	if r.refillsSteadily() {
		usual = Local
	}
	var err error
	if r.OnOutage, err = choose(spec.OnOutage, usual, Local, Allow, Deny); err != nil {
		return mistake("on_outage", "%v", err)
	}
	if r.OnOutage != usual {
		r.head.OnOutage = r.OnOutage.String()
	}
	if r.Mode, err = choose(spec.Mode, Exact, Exact, Optimistic); err != nil {
		return mistake("mode", "%v", err)
	}
	if r.Mode == Optimistic {
		if !r.refillsSteadily() {
			return mistake("mode", "a %s rule cannot be optimistic", r.Limit.Kind)
		}
		r.head.Mode = r.Mode.String()
	}
	if spec.MaxKeys != "" {
		n, err := spec.MaxKeys.within("max_keys", 1, largestMaxKeys)
		if err != nil {
			return err
		}
		if r.MaxKeys = int(n); n != DefaultMaxKeys {
			r.head.MaxKeys = CountOf(n)
		}
	}
	return nil
}

// refillsSteadily reports whether the rule's limited keys are plain buckets.
func (r *Rule) refillsSteadily() bool { return r.Limit.Kind == Bucket || r.Limit.Kind == Unlimited }

// writtenLimit is a limit with its one canonical spelling.
type writtenLimit struct {
	limit Limit
	spec  LimitSpec
}

func compileLimit(spec LimitSpec, strict bool) (*writtenLimit, *Error) {
	limit, quota, concurrency := spec.Limit != "", spec.Quota != "", spec.Concurrency != ""
	switch {
	case limit && (quota || concurrency), quota && concurrency:
		return nil, mistake("", "takes only one of limit, quota and concurrency; to enforce two, check two rules at once")
	case !limit && !quota && !concurrency:
		return nil, mistake("", "needs a limit, a quota or a concurrency")
	case spec.Burst != "" && !limit:
		return nil, mistake("burst", "goes only with limit")
	case spec.Timezone != "" && !quota:
		return nil, mistake("timezone", "goes only with quota")
	case spec.TargetLatency != "" && !concurrency:
		return nil, mistake("target_latency", "goes only with concurrency")
	case quota:
		return compileQuota(spec)
	case concurrency:
		return compileConcurrency(spec)
	}
	return compileRate(spec, strict)
}

func compileRate(spec LimitSpec, strict bool) (*writtenLimit, *Error) {
	limit, err := ParseLimit(spec.Limit)
	switch {
	case err != nil:
		return nil, mistake("limit", "%v", err)
	case limit.Kind == Unlimited && spec.Burst != "":
		return nil, mistake("burst", "has no meaning when the limit is unlimited")
	case limit.Kind == Unlimited:
		return &writtenLimit{limit, LimitSpec{Limit: unlimitedText}}, nil
	case strict && spec.Burst != "":
		return nil, mistake("burst", "has no meaning in a strict rule, whose whole count may go at once")
	case strict && strings.HasPrefix(strings.TrimLeft(strings.TrimSpace(spec.Limit), "0123456789_"), "."):
		return nil, mistake("limit", "a strict limit needs a whole count, such as %s", limit.Rate)
	case strict:
		limit.Kind = Strict
	case spec.Burst != "":
		// With no burst a bucket could never hold what its rate brings.
		burst, err := spec.Burst.within("burst", min(limit.Rate.Tokens, 1), MaxTokens)
		if err != nil {
			return nil, err
		}
		limit.Burst = burst
	}
	written := &writtenLimit{limit, LimitSpec{Limit: limit.Rate.String()}}
	if limit.Burst != limit.Rate.Tokens {
		written.spec.Burst = CountOf(limit.Burst)
	}
	return written, nil
}

func compileQuota(spec LimitSpec) (*writtenLimit, *Error) {
	limit, err := parseQuota(spec.Quota)
	if err != nil {
		return nil, mistake("quota", "%v", err)
	}
	zone := strings.TrimSpace(spec.Timezone)
	if strings.EqualFold(zone, "UTC") {
		zone = "UTC"
	} else {
		limit.Calendar.Zone = zone
	}
	if _, err := loadZone(limit.Calendar.Zone); err != nil {
		return nil, mistake("timezone", "%v", err)
	}
	quota := string(CountOf(limit.Burst)) + "/" + limit.Calendar.Unit.String()
	return &writtenLimit{limit, LimitSpec{Quota: quota, Timezone: zone}}, nil
}

func compileConcurrency(spec LimitSpec) (*writtenLimit, *Error) {
	permits, err := spec.Concurrency.within("concurrency", 0, MaxTokens)
	if err != nil {
		return nil, err
	}
	written := &writtenLimit{Limit{Kind: Concurrency, Burst: permits}, LimitSpec{Concurrency: CountOf(permits)}}
	if spec.TargetLatency != "" {
		target, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(spec.TargetLatency), "")))
		if err != nil || target < time.Microsecond || target > maxTargetLatency {
			return nil, mistake("target_latency", "%s is not a duration between 1us and 1h, such as 250ms", quote(spec.TargetLatency))
		}
		written.limit.TargetLatency, written.spec.TargetLatency = target, target.String()
	}
	return written, nil
}

// compileOverrideLimit compiles a limit that stands in for the rule's own.
func (r *Rule) compileOverrideLimit(spec LimitSpec) (*writtenLimit, *Error) {
	whole := spec
	if spec.Quota != "" {
		whole.Timezone = cmp.Or(spec.Timezone, r.head.Timezone)
	}
	if spec.Concurrency != "" {
		whole.TargetLatency = cmp.Or(spec.TargetLatency, r.head.TargetLatency)
	}
	written, err := compileLimit(whole, r.head.Strict)
	if err != nil {
		return nil, err
	}
	if kind := written.limit.Kind; kind != Unlimited && kind != r.Limit.Kind && (kind != Bucket || !r.refillsSteadily()) {
		field := "limit"
		if r.Limit.Kind == Quota || r.Limit.Kind == Concurrency {
			field = r.Limit.Kind.String()
		}
		return nil, mistake("", "must set %s, as its rule does, or be `limit: unlimited`", field)
	}
	// What is inherited stays unwritten, so that it follows an edit of the rule.
	if spec.Timezone == "" {
		written.spec.Timezone = ""
	}
	if spec.TargetLatency == "" {
		written.spec.TargetLatency = ""
	}
	return written, nil
}
