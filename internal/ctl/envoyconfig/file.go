package envoyconfig

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/ration-limiter/ration/internal/yamltree"
	"github.com/ration-limiter/ration/rules"
)

// File is one configuration file of envoyproxy/ratelimit.
type File struct {
	Name string
	Data []byte
}

type config struct {
	Domain      string       `yaml:"domain"`
	Descriptors []descriptor `yaml:"descriptors"`
	Others      others       `yaml:",inline"`
}

type descriptor struct {
	Key            yaml.Node    `yaml:"key"` // a node, for its line
	Value          string       `yaml:"value"`
	RateLimit      *rateLimit   `yaml:"rate_limit"`
	ShadowMode     bool         `yaml:"shadow_mode"`
	ShareThreshold bool         `yaml:"share_threshold"`
	Descriptors    []descriptor `yaml:"descriptors"`
	Others         others       `yaml:",inline"`
}

type rateLimit struct {
	Unit            string    `yaml:"unit"`
	RequestsPerUnit yaml.Node `yaml:"requests_per_unit"` // a node, since decoding would round 1.5 down
	Unlimited       bool      `yaml:"unlimited"`
	Name            string    `yaml:"name"`
	Replaces        []struct {
		Name   string `yaml:"name"`
		Others others `yaml:",inline"`
	} `yaml:"replaces"`
	Others others `yaml:",inline"`
}

// others holds the fields that have no counterpart, known or not.
type others map[string]yaml.Node

// place is a file and a line, or 0 for the file as a whole.
type place struct {
	file string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return p.file
	}
	return fmt.Sprintf("%s: line %d", p.file, p.line)
}

func (p place) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

func (im *importer) read(file File) (config, error) {
	var c config
	whole := place{file: file.Name}
	root, refusal := yamltree.Read(file.Data, rules.MaxBytes)
	if refusal != nil {
		return c, whole.errorf("%w", refusal)
	}
	if root != nil {
		if err := decode(root, &c); err != nil {
			return c, whole.errorf("%w", err)
		}
	}
	if err := im.leaveOut(whole, c.Others); err != nil {
		return c, err
	}
	if c.Domain == "" {
		return c, whole.errorf("the domain is missing or empty")
	}
	return c, nil
}

// decode returns only the first mistake.
func decode(root *yaml.Node, into *config) error {
	if err := checkFields(root); err != nil {
		return err
	}
	err := root.Decode(into)
	if all, ok := errors.AsType[*yaml.TypeError](err); ok {
		return errors.New(all.Errors[0])
	}
	return err
}

// checkFields goes before the library, which compares every two fields of a
// mapping and keeps an error for each pair that is alike.
func checkFields(node *yaml.Node) error {
	const mostFields = 200
	if node.Kind == yaml.MappingNode {
		seen := make(map[string]bool)
		for pair := range slices.Chunk(node.Content, 2) {
			name := pair[0]
			switch {
			case seen[name.Value]:
				return fmt.Errorf("line %d: field %.80q is given twice", name.Line, name.Value)
			case len(seen) == mostFields:
				return fmt.Errorf("line %d: a mapping has more than %d fields", name.Line, mostFields)
			}
			seen[name.Value] = true
		}
	}
	for _, child := range node.Content {
		if err := checkFields(child); err != nil {
			return err
		}
	}
	return nil
}

// leaveOut notes the fields that Ration has no use for, and refuses unknown ones.
func (im *importer) leaveOut(at place, fields others) error {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		value := fields[name]
		var why string
		switch name {
		case "detailed_metric", "value_to_metric":
			why = "metrics are by rule, never by key; `rationctl top` shows keys"
		case "quota_mode":
			why = "every limit that matches is enforced"
		case "metadata":
			why = "answers carry no dynamic metadata"
		default:
			return place{at.file, value.Line}.errorf("unknown field %q", name)
		}
		if value.Value != "false" {
			im.note(place{at.file, value.Line}, "%s is not carried over: %s", name, why)
		}
	}
	return nil
}
