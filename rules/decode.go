package rules

import (
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ration-limiter/ration/internal/rulespec"
	"github.com/ration-limiter/ration/internal/yamltree"
)

// This file turns YAML nodes into specs. Unlike the library's own decoding it
// keeps scalars as they were typed (010 is not 8) and knows each one's line.

// field is a name that a mapping may hold, and what reads its value.
type field struct {
	name string
	read func(*yaml.Node) *Error
}

func decodeFile(node *yaml.Node) ([]*yaml.Node, *Error) {
	var list *yaml.Node
	keep := func(value *yaml.Node) *Error {
		list = value
		return nil
	}
	if err := decodeMapping(node, "the file", []field{{"rules", keep}}); err != nil {
		return nil, err
	}
	switch {
	case list == nil || yamltree.IsNull(list):
		return nil, mistake("rules", "is missing or empty; to have no rules, write `rules: []`").at(node)
	case list.Kind != yaml.SequenceNode:
		return nil, mistake("rules", "must be a list, each rule starting with `- name:`").at(list)
	case len(list.Content) > MaxRules:
		return nil, mistake("rules", "there are %d; the most is %d", len(list.Content), MaxRules).at(list)
	}
	return list.Content, nil
}

func decodeRule(node *yaml.Node) (rulespec.Rule, *Error) {
	var s rulespec.Rule
	err := decodeMapping(node, "a rule", slices.Concat([]field{{"name", text(&s.Name)}}, limitFields(&s.LimitSpec), []field{
		{"strict", boolean(&s.Strict)},
		{"mode", text(&s.Mode)},
		{"on_outage", text(&s.OnOutage)},
		{"shadow", boolean(&s.Shadow)},
		{"max_keys", text(&s.MaxKeys)},
		{"overrides", func(list *yaml.Node) *Error { return decodeOverrides(list, &s.Overrides) }},
		{"envoy", func(value *yaml.Node) *Error {
			s.Envoy = &rulespec.Envoy{}
			return decodeEnvoy(value, s.Envoy)
		}},
	}))
	return s, err
}

func limitFields(s *rulespec.LimitSpec) []field {
	return []field{
		{"limit", text(&s.Limit)},
		{"burst", text(&s.Burst)},
		{"quota", text(&s.Quota)},
		{"timezone", text(&s.Timezone)},
		{"concurrency", text(&s.Concurrency)},
		{"target_latency", text(&s.TargetLatency)},
	}
}

func decodeOverrides(list *yaml.Node, into *[]rulespec.Override) *Error {
	var o rulespec.Override
	var hasKey bool
	key := func(value *yaml.Node) *Error {
		hasKey = true
		return text(&o.Key)(value)
	}
	fields := slices.Concat([]field{{"key", key}}, limitFields(&o.LimitSpec), []field{{"expires", instant(&o.Expires)}})
	return decodeSequence(list, func(item *yaml.Node) *Error {
		o, hasKey = rulespec.Override{}, false
		if err := decodeMapping(item, "an override", fields); err != nil {
			return err
		}
		if !hasKey {
			return mistake("key", `is missing from an override; the empty key is written ""`).at(item)
		}
		*into = append(*into, o)
		return nil
	})
}

func decodeEnvoy(node *yaml.Node, into *rulespec.Envoy) *Error {
	entry := func(item *yaml.Node) *Error {
		into.Descriptor = append(into.Descriptor, rulespec.Entry{})
		e := &into.Descriptor[len(into.Descriptor)-1]
		return decodeMapping(item, "a descriptor's entry", []field{
			{"key", text(&e.Key)}, {"value", text(&e.Value)},
			{"share_threshold", boolean(&e.ShareThreshold)}, {"order", text(&e.Order)},
		})
	}
	replaced := func(item *yaml.Node) *Error {
		into.Replaces = append(into.Replaces, "")
		return text(&into.Replaces[len(into.Replaces)-1])(item)
	}
	return decodeMapping(node, "envoy", []field{
		{"domain", text(&into.Domain)},
		{"descriptor", func(list *yaml.Node) *Error { return decodeSequence(list, entry) }},
		{"replaces", func(list *yaml.Node) *Error { return decodeSequence(list, replaced) }},
	})
}

func decodeMapping(node *yaml.Node, what string, fields []field) *Error {
	var set uint32
	return merge(node, what, fields, &set)
}

// merge reads those fields of a mapping that are not yet in set, a bit for each
// field, and then the mappings that it merges in with <<.
func merge(node *yaml.Node, what string, fields []field, set *uint32) *Error {
	node = yamltree.Resolve(node)
	if node.Kind != yaml.MappingNode {
		return mistake("", "%s must be a mapping of fields, such as `%s: …`", what, fields[0].name).at(node)
	}
	var here uint32
	var merged []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := fieldName(pair[0]), yamltree.Resolve(pair[1])
		if name == "<<" {
			if value.Kind == yaml.SequenceNode {
				merged = append(merged, value.Content...)
			} else {
				merged = append(merged, value)
			}
			continue
		}
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == name })
		switch {
		case i < 0:
			return unknownField(pair[0], what, fields)
		case here&(1<<i) != 0:
			return mistake(name, "is given twice; if one of them belongs elsewhere, check its indentation and its `- `").at(pair[0])
		case *set&(1<<i) == 0:
			if err := fields[i].read(value); err != nil {
				return err.inField(name)
			}
		}
		here |= 1 << i
	}
	*set |= here
	for _, other := range merged {
		if err := merge(other, what, fields, set); err != nil {
			return err
		}
	}
	return nil
}

func decodeSequence(node *yaml.Node, read func(*yaml.Node) *Error) *Error {
	if node.Kind != yaml.SequenceNode && !yamltree.IsNull(node) {
		return mistake("", "must be a list").at(node)
	}
	for _, item := range node.Content {
		if err := read(yamltree.Resolve(item)); err != nil {
			return err
		}
	}
	return nil
}

func unknownField(key *yaml.Node, what string, fields []field) *Error {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	err := mistake("", "unknown field %s; %s takes %s", quote(key.Value), what, strings.Join(names, ", "))
	if rulespec.IsField(fieldName(key)) {
		err.Cause += " (this field belongs elsewhere: check the indentation)"
	}
	return err.at(key)
}

// inField names the field at fault, unless one further in is already named.
func (e *Error) inField(name string) *Error {
	if e.Field == "" {
		e.Field = name
	}
	return e
}

func text[T ~string](into *T) func(*yaml.Node) *Error {
	return func(node *yaml.Node) *Error {
		switch {
		case node.Kind != yaml.ScalarNode:
			return mistake("", "must be a single value, not a list or a mapping").at(node)
		case yamltree.IsNull(node):
			return mistake("", "has no value").at(node)
		}
		*into = T(node.Value)
		return nil
	}
}

func boolean(into *bool) func(*yaml.Node) *Error {
	return func(node *yaml.Node) *Error {
		switch strings.ToLower(strings.TrimSpace(node.Value)) {
		case "true", "yes", "on":
			*into = true
		case "false", "no", "off":
			*into = false
		default:
			return mistake("", "%s is neither true nor false", quote(node.Value)).at(node)
		}
		return nil
	}
}

func instant(into *time.Time) func(*yaml.Node) *Error {
	return func(node *yaml.Node) *Error {
		t, err := time.Parse(time.RFC3339Nano, strings.ToUpper(strings.Replace(strings.TrimSpace(node.Value), " ", "T", 1)))
		if err != nil || t.IsZero() {
			return mistake("", "%s is not a time with its zone, such as 2030-01-31T18:00:00Z", quote(node.Value)).at(node)
		}
		*into = t
		return nil
	}
}

func fieldName(key *yaml.Node) string { return strings.ToLower(yamltree.Resolve(key).Value) }
