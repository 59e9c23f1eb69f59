package rules

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ration-limiter/ration/internal/ruleset/compiled"
	"github.com/ration-limiter/ration/internal/rulespec"
)

const (
	// MaxDescriptorDepth is the most entries in a rule's descriptor.
	MaxDescriptorDepth = 32
	// MaxReplaces is the most rules that one rule replaces.
	MaxReplaces = 1000
)

func compileEnvoy(spec *rulespec.Envoy, rule *Rule) (*rulespec.Envoy, *Error) {
	const field = "envoy"
	switch {
	case rule.Limit.Kind == Concurrency:
		return nil, mistake(field, "Envoy never releases a permit, so it cannot use a concurrency rule")
	case len(spec.Descriptor) == 0 && rule.Limit.Kind == Quota:
		return nil, mistake(field, "a quota needs a descriptor")
	case len(spec.Descriptor) > MaxDescriptorDepth:
		return nil, mistake(field, "the descriptor has more than %d entries", MaxDescriptorDepth)
	case len(spec.Replaces) > MaxReplaces:
		return nil, mistake(field, "replaces more than %d rules", MaxReplaces)
	case slices.Contains(spec.Replaces, rule.Name):
		return nil, mistake(field, "a rule cannot replace itself")
	}
	if err := checkName("envoy.domain", spec.Domain); err != nil {
		return nil, err
	}
	spec = spec.Clone()
	for _, name := range spec.Replaces {
		if err := checkName("envoy.replaces", name); err != nil {
			return nil, err
		}
	}
	slices.Sort(spec.Replaces)
	spec.Replaces = slices.Compact(spec.Replaces)
	for i := range spec.Descriptor {
		if err := normalizeEntry(&spec.Descriptor[i]); err != nil {
			return nil, err
		}
	}
	return spec, nil
}

func normalizeEntry(e *rulespec.Entry) *Error {
	const field = "envoy.descriptor"
	switch {
	case e.Key == "":
		return mistake(field, "an entry has no key")
	case len(e.Key) > MaxKeyBytes || len(e.Value) > MaxKeyBytes:
		return mistake(field, "entry %s: the key or value is longer than %d bytes", quote(e.Key), MaxKeyBytes)
	case !utf8.ValidString(e.Key) || !utf8.ValidString(e.Value):
		return mistake(field, "entry %s is not UTF-8", quote(e.Key))
	case !rulespec.IsPattern(e.Value) && (e.ShareThreshold || e.Order != ""):
		return mistake(field, "entry %s: share_threshold and order need a value with *", quote(e.Key))
	case e.Order == "":
		return nil
	}
	order, err := within(e.Order, field, 0, MaxTokens)
	e.Order = ""
	if order != 0 {
		e.Order = rulespec.CountOf(order)
	}
	return err
}

func indexDescriptors(sorted []*Rule) (compiled.Domains, *Error) {
	domains := compiled.Domains{}
	for _, rule := range sorted {
		if rule.body.Head.Envoy == nil {
			continue
		}
		if rival := domains.Add(rule.Name, rule.body.Head.Envoy); rival != "" {
			return nil, mistake("envoy", "rule %s has the same domain and descriptor", quote(rival)).inRule(rule.Name)
		}
	}
	domains.Index()
	return domains, nil
}

// matchCarried reads the limit that a descriptor put at the start of its key.
func (r *Rule) matchCarried(key string) (Match, bool) {
	mark, _, _ := strings.Cut(key, string(compiled.KeySeparator))
	limit, err := ParseLimit(mark[len(compiled.CarriedMark):])
	if err != nil || limit.Kind != Bucket || r.Limit.Kind == Quota {
		return Match{}, false
	}
	if r.Limit.Kind == Strict {
		limit.Kind, limit.Burst = Strict, limit.Rate.Tokens
	}
	return Match{Limit: &limit, Override: mark}, true
}
