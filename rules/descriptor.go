package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Entry is one key and value of an Envoy descriptor.
type Entry struct{ Key, Value string }

// Descriptor is one thing that Envoy asks about.
type Descriptor struct {
	Entries []Entry
	// Limit is the descriptor's own limit. Zero Micros means that it has none.
	Limit Rate
}

// DescriptorMatch is the rule and key to check for a descriptor. Rule is nil
// if nothing limits it, which Envoy is told as OK.
type DescriptorMatch struct {
	Rule *Rule
	Key  string
}

// A descriptor's key is the values that its rule leaves open, joined by
// keySeparator. Every mark is escaped within a value, so none can be forged.
const (
	keySeparator = '|'
	carriedMark  = "@"  // starts a key whose first part is the descriptor's own limit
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
func (s *Set) MatchDescriptors(domain string, descriptors []Descriptor) []DescriptorMatch {
	matches := make([]DescriptorMatch, len(descriptors))
	if s == nil || s.domains[domain] == nil {
		return matches
	}
	root := s.domains[domain]
	var replaced map[string]bool
	for i, descriptor := range descriptors {
		matches[i] = root.match(descriptor)
		if rule := matches[i].Rule; rule != nil {
			for _, name := range rule.head.Envoy.Replaces {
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

func (n *descriptorNode) match(descriptor Descriptor) DescriptorMatch {
	var buffer [128]byte
	key := buffer[:0]
	carries := descriptor.Limit.Micros > 0 && descriptor.Limit.Tokens >= 0
	if carries {
		key = append(append(append(key, carriedMark...), descriptor.Limit.String()...), keySeparator)
	}
	if carries && n.rule != nil {
		for _, entry := range descriptor.Entries {
			key = append(appendEscaped(append(appendEscaped(key, entry.Key), keySeparator), entry.Value), keySeparator)
		}
		return DescriptorMatch{n.rule, finishKey(key)}
	}
	rule := n.find(descriptor.Entries)
	if rule == nil || len(descriptor.Entries) == 0 {
		return DescriptorMatch{}
	}
	if rule.Limit.Kind == Quota {
		key = key[:0]
	}
	for i, entry := range rule.head.Envoy.Descriptor {
		if entry.Value == "" || isPattern(entry.Value) && !entry.ShareThreshold {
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

// finishKey drops the last separator, and shortens a key that is too long in a
// way that keeps it apart from every other.
func finishKey(key []byte) string {
	key = key[:max(len(key)-1, 0)]
	if len(key) <= MaxKeyBytes {
		return string(key)
	}
	sum := sha256.Sum256(key)
	start := string(key[:MaxKeyBytes-len(hashMark)-hex.EncodedLen(len(sum))])
	return strings.ToValidUTF8(start, "") + hashMark + hex.EncodeToString(sum[:])
}

// matchCarried reads the limit that MatchDescriptors put at the start of a key.
func (r *Rule) matchCarried(key string) (Match, bool) {
	mark, _, _ := strings.Cut(key, string(keySeparator))
	limit, err := ParseLimit(mark[len(carriedMark):])
	if err != nil || limit.Kind != Bucket || r.Limit.Kind == Quota {
		return Match{}, false
	}
	if r.Limit.Kind == Strict {
		limit.Kind, limit.Burst = Strict, limit.Rate.Tokens
	}
	return Match{Limit: &limit, Override: mark}, true
}
