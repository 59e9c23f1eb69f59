package rules

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxMistakes is how many faulty rules Parse reports before it gives up.
	maxMistakes = 20
	// maxItems bounds the YAML tree, whose every node takes some 200 bytes.
	maxItems = 2_000_000
)

// Parse reads a rules file, in YAML or JSON. It reports the first mistake of
// each faulty rule as an *Error with its line, joined with errors.Join.
//
// An empty file is a mistake, because it is what a half-written one looks like.
// A file without rules says `rules: []`.
func Parse(data []byte) (*Set, error) {
	root, err := readDocument(data)
	if err != nil {
		return nil, err
	}
	d := decoder{budget: maxFields}
	nodes, failure := d.file(root)
	if failure != nil {
		return nil, failure
	}
	var mistakes []error
	var all []*Rule
	written := make(map[string]*yaml.Node, len(nodes))
	for _, node := range nodes {
		rule, failure := d.compile(node)
		if failure == nil && written[rule.Name] != nil {
			failure = mistake("name", "is already used on line %d", written[rule.Name].Line).inRule(rule.Name).at(node)
		}
		if failure == nil {
			all, written[rule.Name] = append(all, rule), node
		} else if mistakes = append(mistakes, failure); len(mistakes) == maxMistakes || d.budget < 0 {
			break
		}
	}
	if len(mistakes) > 0 {
		return nil, errors.Join(mistakes...)
	}
	set, failure := new(Set).with(all, nil)
	switch {
	case failure == nil:
		return set, nil
	case written[failure.Rule] != nil:
		return nil, failure.locate(written[failure.Rule])
	}
	return nil, failure
}

func readDocument(data []byte) (*yaml.Node, error) {
	if len(data) > MaxBytes {
		return nil, mistake("", "the file is larger than %d MiB", MaxBytes>>20)
	}
	items := 0
	for _, opener := range []string{"\n", ",", "[", "{", "- "} {
		items += bytes.Count(data, []byte(opener))
	}
	if items > maxItems {
		return nil, mistake("", "the file has more than %d lines and items", maxItems)
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, mistake("", "the file is empty; to have no rules, write `rules: []`")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, mistake("", "a second YAML document starts here; put all rules in one list").at(&document)
		default:
			root = document.Content[0]
		}
	}
}

func syntaxError(err error) *Error {
	failure := &Error{}
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if _, err := fmt.Sscanf(cause, "line %d:", &failure.Line); err == nil {
		_, cause, _ = strings.Cut(cause, ": ")
	}
	failure.Cause = "not valid YAML: " + cause
	if strings.Contains(cause, "cannot start any token") {
		failure.Cause += " (indent with spaces, not tabs, and quote text that starts with a symbol)"
	}
	if strings.Contains(cause, "alphabetic or numeric") || strings.Contains(cause, "unknown anchor") {
		failure.Cause += " (quote a pattern that starts with *)"
	}
	return failure
}

func (d *decoder) compile(node *yaml.Node) (*Rule, *Error) {
	spec, err := d.rule(node)
	if err != nil {
		return nil, err.inRule(spec.Name)
	}
	rule, err := compile(spec)
	if err != nil {
		return nil, err.locate(node)
	}
	return rule, nil
}

func (e *Error) at(node *yaml.Node) *Error {
	e.Line = node.Line
	return e
}

// locate finds the line of a mistake within its rule's node.
func (e *Error) locate(node *yaml.Node) *Error {
	if list := child(node, "overrides"); list != nil && e.override != nil {
		for _, item := range resolve(list).Content {
			if key := child(item, "key"); key != nil && key.Value == *e.override {
				node = item
			}
		}
	}
	for field := range strings.SplitSeq(e.Field, ".") {
		if value := child(node, field); value != nil {
			node = value
		}
	}
	return e.at(node)
}

func child(mapping *yaml.Node, field string) *yaml.Node {
	content := resolve(mapping).Content
	for i := 0; i+1 < len(content); i += 2 {
		if fieldName(content[i]) == field {
			return content[i+1]
		}
	}
	return nil
}
