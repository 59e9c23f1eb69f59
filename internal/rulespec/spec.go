// Package rulespec holds rules as they are written, in YAML or JSON, before
// anything has checked them.
package rulespec

import (
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Rule is a rule as it is written, in YAML or JSON.
type Rule struct {
	Name      string `json:"name" yaml:"name"`
	LimitSpec `yaml:",inline"`
	Strict    bool       `json:"strict,omitempty"    yaml:"strict,omitempty"`
	Mode      string     `json:"mode,omitempty"      yaml:"mode,omitempty"`
	OnOutage  string     `json:"on_outage,omitempty" yaml:"on_outage,omitempty"`
	Shadow    bool       `json:"shadow,omitempty"    yaml:"shadow,omitempty"`
	MaxKeys   Count      `json:"max_keys,omitempty"  yaml:"max_keys,omitempty"`
	Envoy     *Envoy     `json:"envoy,omitempty"     yaml:"envoy,omitempty"`
	Overrides []Override `json:"overrides,omitempty" yaml:"overrides,omitempty"`
}

// LimitSpec is the part that a rule and an override have in common. Exactly
// one of Limit, Quota and Concurrency is set.
type LimitSpec struct {
	Limit         string `json:"limit,omitempty"          yaml:"limit,omitempty"`
	Burst         Count  `json:"burst,omitempty"          yaml:"burst,omitempty"`
	Quota         string `json:"quota,omitempty"          yaml:"quota,omitempty"`
	Timezone      string `json:"timezone,omitempty"       yaml:"timezone,omitempty"`
	Concurrency   Count  `json:"concurrency,omitempty"    yaml:"concurrency,omitempty"`
	TargetLatency string `json:"target_latency,omitempty" yaml:"target_latency,omitempty"`
}

// Override gives a key, or the keys that match a pattern, a limit of their
// own. It inherits strict, timezone and target_latency from its rule.
type Override struct {
	// Key is a pattern if it holds a *, which stands for any text.
	Key       string `json:"key" yaml:"key"`
	LimitSpec `yaml:",inline"`
	// Expires is when the store removes the override. Match ignores it.
	Expires time.Time `json:"expires,omitzero" yaml:"expires,omitempty"`
}

// Ended reports whether a value of Expires has passed by now.
func Ended(expires, now time.Time) bool { return !expires.IsZero() && !expires.After(now) }

// CompareEnds orders two values of Expires. The zero time, never, comes last.
func CompareEnds(a, b time.Time) int {
	if a.IsZero() != b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}

// IsPattern reports whether a key or a value stands for many.
func IsPattern(text string) bool { return strings.Contains(text, "*") }

// String describes the override's limit and expiry, as written, to a person.
func (o Override) String() string {
	var parts []string
	add := func(label, value string) {
		if value != "" {
			parts = append(parts, label+value)
		}
	}
	add("", o.Limit)
	add("burst ", string(o.Burst))
	add("quota ", o.Quota)
	add("timezone ", o.Timezone)
	add("concurrency ", string(o.Concurrency))
	add("target latency ", o.TargetLatency)
	if !o.Expires.IsZero() {
		add("until ", o.Expires.Format(time.RFC3339Nano))
	}
	return strings.Join(parts, ", ")
}

// Count is a whole number as it was written; empty means that it was left out.
type Count string

// CountOf returns the Count that holds n.
func CountOf(n int64) Count { return Count(strconv.FormatInt(n, 10)) }

// MarshalJSON writes a number where it can, and leaves the rest to be refused later.
func (c Count) MarshalJSON() ([]byte, error) {
	if n, err := c.Parse(); err == nil {
		return json.Marshal(n)
	}
	return json.Marshal(string(c))
}

// UnmarshalJSON takes a number, bare or in quotes.
func (c *Count) UnmarshalJSON(data []byte) error {
	if text := string(data); text != "null" {
		*c = Count(strings.Trim(text, `"`))
	}
	return nil
}

// MarshalYAML writes the number without quotes.
func (c Count) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(c)}, nil
}

// Parse returns the number.
func (c Count) Parse() (int64, error) {
	return strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(string(c)), "_", ""), 10, 64)
}

// IsField reports whether some part of a rule has a field of this name.
func IsField(name string) bool {
	parts := []reflect.Type{reflect.TypeFor[Rule](), reflect.TypeFor[Override](), reflect.TypeFor[Envoy](), reflect.TypeFor[Entry]()}
	for _, part := range parts {
		for _, field := range reflect.VisibleFields(part) {
			tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if tag == name && !field.Anonymous {
				return true
			}
		}
	}
	return false
}
