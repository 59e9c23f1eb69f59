package rulespec

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
)

// Format writes rules as a rules file, in the order given, without checking them.
func Format(specs ...Rule) ([]byte, error) {
	if len(specs) == 0 {
		return []byte("rules: []\n"), nil
	}
	file := bytes.NewBufferString("rules:\n")
	for _, spec := range specs {
		// The encoder keeps every event of a document, so give it small ones.
		const batch = 100
		overrides := spec.Overrides
		spec.Overrides = nil
		err := writeList(file, "  ", []Rule{spec})
		if len(overrides) > 0 {
			file.WriteString("    overrides:\n")
		}
		for some := range slices.Chunk(overrides, batch) {
			err = cmp.Or(err, writeList(file, "      ", some))
		}
		if err != nil {
			return nil, fmt.Errorf("write rule %q: %w", spec.Name, err)
		}
	}
	return file.Bytes(), nil
}

func writeList[T Rule | Override](file *bytes.Buffer, indent string, items []T) error {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(items)
	for line := range bytes.Lines(text.Bytes()) {
		file.WriteString(indent)
		file.Write(line)
	}
	return err
}

// MarshalYAML writes the override on one line.
func (o Override) MarshalYAML() (any, error) {
	node := flowMapping("key", o.Key)
	addText(node, "limit", o.Limit)
	addPlain(node, "burst", string(o.Burst))
	addText(node, "quota", o.Quota)
	addText(node, "timezone", o.Timezone)
	addPlain(node, "concurrency", string(o.Concurrency))
	addText(node, "target_latency", o.TargetLatency)
	if !o.Expires.IsZero() {
		addText(node, "expires", o.Expires.Format(time.RFC3339Nano))
	}
	return node, nil
}

// MarshalYAML writes the entry on one line.
func (e Entry) MarshalYAML() (any, error) {
	node := flowMapping("key", e.Key)
	addText(node, "value", e.Value)
	if e.ShareThreshold {
		addPlain(node, "share_threshold", "true")
	}
	addPlain(node, "order", string(e.Order))
	return node, nil
}

func flowMapping(field, text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Style: yaml.FlowStyle, Content: []*yaml.Node{
		{Kind: yaml.ScalarNode, Value: field},
		{Kind: yaml.ScalarNode, Value: text, Tag: "!!str", Style: yaml.DoubleQuotedStyle},
	}}
}

func addText(mapping *yaml.Node, field, text string) { addScalar(mapping, field, text, "!!str") }

func addPlain(mapping *yaml.Node, field, text string) { addScalar(mapping, field, text, "") }

func addScalar(mapping *yaml.Node, field, text, tag string) {
	if text != "" {
		mapping.Content = append(mapping.Content,
			&yaml.Node{Kind: yaml.ScalarNode, Value: field}, &yaml.Node{Kind: yaml.ScalarNode, Value: text, Tag: tag})
	}
}
