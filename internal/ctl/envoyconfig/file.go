package envoyconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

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
	if len(file.Data) > rules.MaxBytes {
		return c, whole.errorf("the file is larger than %d MiB", rules.MaxBytes>>20)
	}
	documents := yaml.NewDecoder(bytes.NewReader(file.Data))
	if err := documents.Decode(&c); err != nil && !errors.Is(err, io.EOF) {
		return c, whole.errorf("%w", err)
	}
	var more any
	if err := documents.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return c, whole.errorf("there is more than one YAML document: give each its own file")
	}
	if err := im.leaveOut(whole, c.Others); err != nil {
		return c, err
	}
	if c.Domain == "" {
		return c, whole.errorf("the domain is missing or empty")
	}
	return c, nil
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
