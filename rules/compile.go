package rules

import (
	"errors"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/ration-limiter/ration/internal/ruleset/compiled"
	"github.com/ration-limiter/ration/internal/rulespec"
)

const (
	// MaxNameBytes is the longest name of a rule.
	MaxNameBytes = 256
	// DefaultMaxKeys is the cap on a rule's live keys unless max_keys sets one.
	DefaultMaxKeys = 4_000_000

	largestMaxKeys   = 1_000_000_000
	maxTargetLatency = time.Hour
)

// compile checks a rule and prepares it for matching.
func compile(spec rulespec.Rule) (*Rule, *Error) {
	if err := checkName("name", spec.Name); err != nil {
		return nil, err
	}
	rule, err := compileHead(spec)
	if err != nil {
		return nil, err.inRule(spec.Name)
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
func compileHead(spec rulespec.Rule) (*Rule, *Error) {
	own, err := compileLimit(spec.LimitSpec, spec.Strict)
	if err != nil {
		return nil, err
	}
	if spec.Strict && own.Value.Kind != Strict {
		return nil, mistake("strict", "goes only with a limit such as 100/min")
	}
	rule := &Rule{
		Name: spec.Name, Limit: own.Value, Shadow: spec.Shadow, MaxKeys: DefaultMaxKeys,
	}
	rule.body.Head = rulespec.Rule{Name: spec.Name, LimitSpec: own.Spec, Strict: spec.Strict, Shadow: spec.Shadow}
	if err := rule.setPolicy(spec); err != nil {
		return nil, err
	}
	if spec.Envoy != nil {
		if rule.body.Head.Envoy, err = compileEnvoy(spec.Envoy, rule); err != nil {
			return nil, err
		}
	}
	rule.body.HashHead()
	return rule, nil
}

func (r *Rule) setPolicy(spec rulespec.Rule) *Error {
	usual := Deny
	if r.refillsSteadily() || r.Limit.Kind == Quota {
		usual = Local
	}
	var err error
	if r.OnOutage, err = choose(spec.OnOutage, usual, Local, Allow, Deny); err != nil {
		return mistake("on_outage", "%v", err)
	}
	// Stored quotas may spell out local, and the spelling is part of their digests.
	if r.OnOutage != usual || r.Limit.Kind == Quota && spec.OnOutage != "" {
		r.body.Head.OnOutage = r.OnOutage.String()
	}
	if r.Mode, err = choose(spec.Mode, Exact, Exact, Optimistic); err != nil {
		return mistake("mode", "%v", err)
	}
	if r.Mode == Optimistic {
		if !r.refillsSteadily() {
			return mistake("mode", "a %s rule cannot be optimistic", r.Limit.Kind)
		}
		r.body.Head.Mode = r.Mode.String()
	}
	if spec.MaxKeys != "" {
		n, err := within(spec.MaxKeys, "max_keys", 1, largestMaxKeys)
		if err != nil {
			return err
		}
		if r.MaxKeys = int(n); n != DefaultMaxKeys {
			r.body.Head.MaxKeys = rulespec.CountOf(n)
		}
	}
	return nil
}

// refillsSteadily reports whether the rule's limited keys are plain buckets.
func (r *Rule) refillsSteadily() bool { return r.Limit.Kind == Bucket || r.Limit.Kind == Unlimited }

// writtenLimit is a limit with its one canonical spelling.
type writtenLimit = compiled.Limit[Limit]

func compileLimit(spec rulespec.LimitSpec, strict bool) (*writtenLimit, *Error) {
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

func compileRate(spec rulespec.LimitSpec, strict bool) (*writtenLimit, *Error) {
	limit, err := ParseLimit(spec.Limit)
	switch {
	case err != nil:
		return nil, mistake("limit", "%v", err)
	case limit.Kind == Unlimited && spec.Burst != "":
		return nil, mistake("burst", "has no meaning when the limit is unlimited")
	case limit.Kind == Unlimited:
		return &writtenLimit{Value: limit, Spec: rulespec.LimitSpec{Limit: unlimitedText}}, nil
	case strict && spec.Burst != "":
		return nil, mistake("burst", "has no meaning in a strict rule, whose whole count may go at once")
	case strict && strings.HasPrefix(strings.TrimLeft(strings.TrimSpace(spec.Limit), "0123456789_"), "."):
		return nil, mistake("limit", "a strict limit needs a whole count, such as %s", limit.Rate)
	case strict:
		limit.Kind = Strict
	case spec.Burst != "":
		// With no burst a bucket could never hold what its rate brings.
		burst, err := within(spec.Burst, "burst", min(limit.Rate.Tokens, 1), MaxTokens)
		if err != nil {
			return nil, err
		}
		limit.Burst = burst
	}
	written := &writtenLimit{Value: limit, Spec: rulespec.LimitSpec{Limit: limit.Rate.String()}}
	if limit.Burst != limit.Rate.Tokens {
		written.Spec.Burst = rulespec.CountOf(limit.Burst)
	}
	return written, nil
}

func compileQuota(spec rulespec.LimitSpec) (*writtenLimit, *Error) {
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
	quota := string(rulespec.CountOf(limit.Burst)) + "/" + limit.Calendar.Unit.String()
	return &writtenLimit{Value: limit, Spec: rulespec.LimitSpec{Quota: quota, Timezone: zone}}, nil
}

func compileConcurrency(spec rulespec.LimitSpec) (*writtenLimit, *Error) {
	permits, err := within(spec.Concurrency, "concurrency", 0, MaxTokens)
	if err != nil {
		return nil, err
	}
	written := &writtenLimit{Value: Limit{Kind: Concurrency, Burst: permits}, Spec: rulespec.LimitSpec{Concurrency: rulespec.CountOf(permits)}}
	if spec.TargetLatency != "" {
		target, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(spec.TargetLatency), "")))
		if err != nil || target < time.Microsecond || target > maxTargetLatency {
			return nil, mistake("target_latency", "%s is not a duration between 1us and 1h, such as 250ms", quote(spec.TargetLatency))
		}
		written.Value.TargetLatency, written.Spec.TargetLatency = target, target.String()
	}
	return written, nil
}

func within(c rulespec.Count, field string, least, most int64) (int64, *Error) {
	n, err := c.Parse()
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		return 0, mistake(field, "%s is not a whole number: write it like 2000 or 2_000", quote(string(c)))
	}
	if n < least || n > most {
		return 0, mistake(field, "%s is not between %d and %d", quote(string(c)), least, most)
	}
	return n, nil
}
