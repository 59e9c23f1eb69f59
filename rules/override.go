package rules

import (
	"cmp"
	"unicode/utf8"

	"github.com/ration-limiter/ration/internal/ruleset/compiled"
	"github.com/ration-limiter/ration/internal/rulespec"
)

const (
	// MaxPatterns is the most overrides of one rule that may be patterns.
	MaxPatterns = 10_000
	// MaxOverridesOfKey is the most overrides that one key or pattern has at a
	// time, each of which ends at another time.
	MaxOverridesOfKey = 16
)

type override = compiled.Override[Limit]

// withOverrides returns a copy of the rule in which the keys in remove have no
// overrides, and each key in put has those that put gives it.
func (r *Rule) withOverrides(put []rulespec.Override, remove []string) (*Rule, *Error) {
	overrides, err := r.compileOverrides(put)
	if err != nil {
		return nil, err.inRule(r.Name)
	}
	next := *r
	next.body = r.body.With(overrides, remove)
	patterns := len(next.body.Overrides.Patterns())
	if patterns > MaxPatterns {
		return nil, mistake("overrides", "%d are patterns; the most is %d", patterns, MaxPatterns).inRule(r.Name)
	}
	return &next, nil
}

// compileOverrides returns the first override of each key, in the order in
// which the keys are first named.
func (r *Rule) compileOverrides(specs []rulespec.Override) ([]*override, *Error) {
	firsts := make([]*override, 0, len(specs))
	places := make(map[string]int, len(specs))
	limits := make(map[rulespec.LimitSpec]*writtenLimit)
	for _, spec := range specs {
		place, known := places[spec.Key]
		if !known {
			place = len(firsts)
			places[spec.Key] = place
			firsts = append(firsts, nil)
		}
		o, err := enqueue(&firsts[place], spec)
		if err == nil && limits[spec.LimitSpec] == nil {
			limits[spec.LimitSpec], err = r.compileOverrideLimit(spec.LimitSpec)
		}
		if err != nil {
			return nil, err.inOverride(spec.Key)
		}
		o.Limit = limits[spec.LimitSpec]
	}
	return firsts, nil
}

// enqueue adds an override, still without its limit, to those of its key,
// which follow one another in the order in which they end.
func enqueue(first **override, spec rulespec.Override) (*override, *Error) {
	if err := checkOverride(spec); err != nil {
		return nil, err
	}
	link, count := first, 1
	for o := *first; o != nil; o = o.Then {
		count++
		switch order := rulespec.CompareEnds(o.Expires, spec.Expires); {
		case order == 0:
			return nil, mistake("key", "is overridden twice")
		case order < 0:
			link = &o.Then
		}
	}
	if count > MaxOverridesOfKey {
		return nil, mistake("key", "has more than %d overrides that follow one another", MaxOverridesOfKey)
	}
	*link = &override{Key: spec.Key, Expires: spec.Expires.UTC(), Then: *link}
	return *link, nil
}

func checkOverride(o rulespec.Override) *Error {
	switch year := o.Expires.UTC().Year(); {
	case len(o.Key) > MaxKeyBytes:
		return mistake("key", "is longer than %d bytes", MaxKeyBytes)
	case !utf8.ValidString(o.Key):
		return mistake("key", "is not UTF-8")
	case !o.Expires.IsZero() && (year < 1970 || year > 2200):
		return mistake("expires", "is not between the years 1970 and 2200")
	}
	return nil
}

// compileOverrideLimit compiles a limit that stands in for the rule's own.
func (r *Rule) compileOverrideLimit(spec rulespec.LimitSpec) (*writtenLimit, *Error) {
	whole := spec
	if spec.Quota != "" {
		whole.Timezone = cmp.Or(spec.Timezone, r.body.Head.Timezone)
	}
	if spec.Concurrency != "" {
		whole.TargetLatency = cmp.Or(spec.TargetLatency, r.body.Head.TargetLatency)
	}
	written, err := compileLimit(whole, r.body.Head.Strict)
	if err != nil {
		return nil, err
	}
	if kind := written.Value.Kind; kind != Unlimited && kind != r.Limit.Kind && (kind != Bucket || !r.refillsSteadily()) {
		field := "limit"
		if r.Limit.Kind == Quota || r.Limit.Kind == Concurrency {
			field = r.Limit.Kind.String()
		}
		return nil, mistake("", "must set %s, as its rule does, or be `limit: unlimited`", field)
	}
	// What is inherited stays unwritten, so that it follows an edit of the rule.
	if spec.Timezone == "" {
		written.Spec.Timezone = ""
	}
	if spec.TargetLatency == "" {
		written.Spec.TargetLatency = ""
	}
	return written, nil
}
