package rules

import (
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ration-limiter/ration/internal/yamltree"
)

// maxMistakes is how many faulty rules Parse reports before it gives up.
const maxMistakes = 20

// Parse reads a rules file, in YAML or JSON. It reports the first mistake of
// each faulty rule as an *Error with its line, joined with errors.Join.
//
// An empty file is a mistake, because it is what a half-written one looks like.
// A file without rules says `rules: []`.
//
// Any text takes memory and time in proportion to its size, with its aliases
// expanded, or is refused at once.
func Parse(data []byte) (*Set, error) {
	root, refusal := yamltree.Read(data, MaxBytes)
	if refusal != nil {
		return nil, &Error{Line: refusal.Line, Cause: refusal.Cause}
	}
	if root == nil {
		return nil, mistake("", "the file is empty; to have no rules, write `rules: []`")
	}
	nodes, failure := decodeFile(root)
	if failure != nil {
		return nil, failure
	}
	var all []*Rule
	var size extent
	var mistakes []error
	written := make(map[string]*yaml.Node, len(nodes))
	for _, node := range nodes {
		rule, failure := compileNode(node)
		if failure == nil && written[rule.Name] != nil {
			failure = mistake("name", "is already used on line %d", written[rule.Name].Line).inRule(rule.Name).at(node)
		}
		if failure != nil {
			mistakes = append(mistakes, failure)
			if len(mistakes) == maxMistakes {
				break
			}
			continue
		}
		if failure := size.add(rule); failure != nil {
			return nil, failure.at(node)
		}
		all = append(all, rule)
		written[rule.Name] = node
	}
	if len(mistakes) > 0 {
		return nil, errors.Join(mistakes...)
	}
	set, failure := new(Set).with(all, nil)
	if failure != nil {
		return nil, failure.locate(written[failure.Rule])
	}
	return set, nil
}

func compileNode(node *yaml.Node) (*Rule, *Error) {
	spec, err := decodeRule(node)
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
		for _, item := range yamltree.Resolve(list).Content {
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
	content := yamltree.Resolve(mapping).Content
	for i := 0; i+1 < len(content); i += 2 {
		if fieldName(content[i]) == field {
			return content[i+1]
		}
	}
	return nil
}
