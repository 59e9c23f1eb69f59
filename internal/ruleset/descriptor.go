package ruleset

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/ration-limiter/ration/internal/ruleset/compiled"
	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/rules"
)

// Entry is one key and value of an Envoy descriptor.
type Entry = compiled.Entry

// Descriptor is one thing that Envoy asks about.
type Descriptor struct {
	Entries []Entry
	// Limit is the descriptor's own limit. Zero Micros means that it has none.
	Limit rules.Rate
}

// DescriptorMatch is the rule and key to check for a descriptor. Rule is nil
// if nothing limits it, which Envoy is told as OK.
type DescriptorMatch struct {
	Rule *rules.Rule
	Key  string
}

// A descriptor's key is the values that its rule leaves open, joined by
// keySeparator. Every mark is escaped within a value, so none can be forged.
const (
	keySeparator = compiled.KeySeparator
	carriedMark  = compiled.CarriedMark
	hashMark     = "%#" // precedes the hash that ends a key which was too long
)

// MatchDescriptors finds the rule and key of each descriptor of one request, in
// order, as envoyproxy/ratelimit would. At each level the exact value wins, then
// the first pattern, then the bare key; there is no turning back, and the depth
// must match. A rule that another match replaces does not apply.
//
// A descriptor's own limit becomes part of its key, where Rule.Match finds it.
// It is counted under the domain's rule without a descriptor if there is one,
// else under the rule that it matches, unless that is a quota.
func MatchDescriptors(set *rules.Set, domain string, descriptors []Descriptor) []DescriptorMatch {
	matches := make([]DescriptorMatch, len(descriptors))
	root := access.Summary(set).Domains[domain]
	if root == nil {
		return matches
	}
	var replaced map[string]bool
	for i, descriptor := range descriptors {
		matches[i] = matchDescriptor(set, root, descriptor)
		if rule := matches[i].Rule; rule != nil {
			for _, name := range access.Body(rule).Head.Envoy.Replaces {
				if replaced == nil {
					replaced = make(map[string]bool)
				}
				replaced[name] = true
			}
		}
	}
	for i, match := range matches {
		if match.Rule != nil && replaced[match.Rule.Name] {
			matches[i] = DescriptorMatch{}
		}
	}
	return matches
}

func matchDescriptor(set *rules.Set, root *compiled.Node, descriptor Descriptor) DescriptorMatch {
	var buffer [128]byte
	key := buffer[:0]
	carries := descriptor.Limit.Micros > 0 && descriptor.Limit.Tokens >= 0
	if carries {
		key = append(append(append(key, carriedMark...), descriptor.Limit.String()...), keySeparator)
	}
	if carries && root.Rule != "" {
		for _, entry := range descriptor.Entries {
			key = append(appendEscaped(append(appendEscaped(key, entry.Key), keySeparator), entry.Value), keySeparator)
		}
		return DescriptorMatch{set.Get(root.Rule), finishKey(key)}
	}
	rule := set.Get(root.Find(descriptor.Entries))
	if rule == nil || len(descriptor.Entries) == 0 {
		return DescriptorMatch{}
	}
	if rule.Limit.Kind == rules.Quota {
		key = key[:0]
	}
	for i, entry := range access.Body(rule).Head.Envoy.Descriptor {
		if entry.Value == "" || rulespec.IsPattern(entry.Value) && !entry.ShareThreshold {
			key = append(appendEscaped(key, descriptor.Entries[i].Value), keySeparator)
		}
	}
	return DescriptorMatch{rule, finishKey(key)}
}

func appendEscaped(key []byte, value string) []byte {
	for i := range len(value) {
		if c := value[i]; c == '%' || c == keySeparator || i == 0 && c == carriedMark[0] {
			key = hex.AppendEncode(append(key, '%'), []byte{c})
		} else {
			key = append(key, c)
		}
	}
	return key
}

// TextKey returns the stored form of a key that did not come from a descriptor.
// It is the key itself, unless that could be read as carrying a limit.
func TextKey(rule *rules.Rule, key string) string {
	if compiled.CarriedMarks(key) == 0 || access.Body(rule).Head.Envoy == nil || len(key) > rules.MaxKeyBytes {
		return key
	}
	return finishKey([]byte(carriedMark + key + string(keySeparator)))
}

// finishKey drops the last separator, and shortens a key that is too long in a
// way that keeps it apart from every other.
func finishKey(key []byte) string {
	key = key[:max(len(key)-1, 0)]
	if len(key) <= rules.MaxKeyBytes {
		return string(key)
	}
	sum := sha256.Sum256(key)
	start := string(key[:rules.MaxKeyBytes-len(hashMark)-hex.EncodedLen(len(sum))])
	return strings.ToValidUTF8(start, "") + hashMark + hex.EncodeToString(sum[:])
}
