// Package yamltree reads YAML, or JSON, that anyone may have written. A text
// either takes memory and time in proportion to its size, or is refused before
// it can take more. So does a walk of the tree that follows its aliases.
package yamltree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Error is why a text was refused.
type Error struct {
	// Line counts from 1. It is 0 if no one line is at fault.
	Line  int
	Cause string
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Cause
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Cause)
}

func refuse(line int, format string, args ...any) *Error {
	return &Error{line, fmt.Sprintf(format, args...)}
}

// Read returns the root of the text's one document, or nil if the text is empty.
// With its aliases expanded, the text may be as large as maxBytes.
func Read(text []byte, maxBytes int) (*yaml.Node, *Error) {
	if len(text) > maxBytes {
		return nil, refuse(0, "the file is larger than %d MiB", maxBytes>>20)
	}
	text, failure := toUTF8(text)
	if failure != nil {
		return nil, failure
	}
	if err := CheckSize(text); err != nil {
		return nil, err
	}
	if err := checkDirectives(text); err != nil {
		return nil, err
	}
	root, failure := onlyDocument(text)
	if root == nil {
		return nil, failure
	}
	if err := checkAliases(root, maxBytes); err != nil {
		return nil, err
	}
	return root, nil
}

// toUTF8 follows a byte order mark, so that the checks see what the parser will.
func toUTF8(text []byte) ([]byte, *Error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, refuse(0, "the file is not text: %v", err)
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) {
			return nil, refuse(number, "not valid UTF-8 (save the file in that encoding)")
		}
	}
	return text, nil
}

func onlyDocument(text []byte) (*yaml.Node, *Error) {
	reader := lineReader{text: text}
	first, second, err := firstDocuments(&reader)
	switch {
	case err != nil:
		return nil, (&stop{reader, err}).explain()
	case second != nil:
		return nil, refuse(second.Line, "a second YAML document starts here; a file cannot hold more than one YAML document")
	case first == nil:
		return nil, nil
	}
	return first.Content[0], nil
}

// firstDocuments skips those that are empty.
func firstDocuments(text io.Reader) (first, second *yaml.Node, err error) {
	decoder := yaml.NewDecoder(text)
	for {
		document := new(yaml.Node)
		err := decoder.Decode(document)
		switch {
		case errors.Is(err, io.EOF):
			return first, nil, nil
		case err != nil:
			return nil, nil, err
		case IsNull(document.Content[0]):
			continue
		case first != nil:
			return first, document, nil
		}
		first = document
	}
}

// Resolve returns the node that an alias stands for, and any other node itself.
func Resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// IsNull reports whether a node is a value that was left out, or null.
func IsNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }
