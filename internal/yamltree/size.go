package yamltree

import (
	"bytes"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const (
	// maxNodes bounds the tree, whose every node takes 160 bytes. The most
	// overrides, each with every field, count as 3.75 million in JSON.
	maxNodes = 4_000_000
	// Rules take over two bytes for each node that is counted. Only a short
	// text may be denser, by spareNodes.
	bytesPerNode = 2
	spareNodes   = 50_000
	// maxExpandedNodes bounds what aliases can ask for. The most overrides,
	// each with every field, have 2.25 million.
	maxExpandedNodes = 3_000_000
	// maxDepth leaves room for the deepest Envoy configuration.
	maxDepth = 100
	// The most memory that was measured for a counted node, which one with a comment
	// takes, and for a byte of text, which is copied as it is decoded and scanned.
	memoryPerNode, memoryPerByte = 240, 5
)

// CheckSize refuses a YAML or JSON text that could make too large a tree,
// without parsing it.
func CheckSize(text []byte) *Error {
	most := min(maxNodes, spareNodes+len(text)/bytesPerNode)
	if mostNodes(text) > most {
		return refuse(0, "the file has too many lines and items: a file of its size may hold %d names and values", most)
	}
	return nil
}

// MostMemory returns about the most bytes that Read holds at once for a text.
func MostMemory(text []byte) int64 {
	nodes := min(mostNodes(text), maxNodes)
	return int64(nodes)*memoryPerNode + int64(len(text))*memoryPerByte
}

// mostNodes is an upper bound on the nodes in a text. Every node but the root
// needs punctuation, and all punctuation counts, also in quotes and comments:
// to tell those apart would take a second parser that never disagreed.
func mostNodes(text []byte) int {
	nodes := 1
	pairCounted := false
	for i, c := range text {
		switch c {
		case ',', '[', '{':
			nodes += 3 // in a list, `a: b` is a mapping, a name and a value
			pairCounted = true
		case ':':
			if !endsWord(text, i) {
				continue
			}
			if !pairCounted {
				nodes += 2
			}
			pairCounted = false
		case '?':
			if endsWord(text, i) {
				nodes += 2
			}
		case '-':
			if endsWord(text, i) {
				nodes++
			}
		case '#':
			if i == 0 || mayBeBlank(text[i-1]) {
				nodes++ // the parser keeps comments, at about the cost of a node
			}
		}
	}
	return nodes
}

func endsWord(text []byte, i int) bool { return i+1 == len(text) || mayBeBlank(text[i+1]) }

// mayBeBlank includes all that is not ASCII, since some of that breaks a line.
func mayBeBlank(c byte) bool { return c <= ' ' || c >= utf8.RuneSelf }

// checkDirectives refuses %TAG, whose text the parser copies into each tag that uses it.
func checkDirectives(text []byte) *Error {
	for _, lineBreak := range []string{"\n", "\r", "\u0085", "\u2028", "\u2029", "\ufeff"} {
		if bytes.HasPrefix(text, []byte("%TAG")) || bytes.Contains(text, []byte(lineBreak+"%TAG")) {
			return refuse(0, "the file has a %%TAG directive, which is not supported")
		}
	}
	return nil
}

// extent is the size of a node with its aliases expanded.
type extent struct{ nodes, bytes, depth int }

// expansion measures a tree in one pass: an anchor comes before its aliases.
type expansion struct {
	anchors  map[*yaml.Node]extent
	maxBytes int
}

func checkAliases(root *yaml.Node, maxBytes int) *Error {
	e := expansion{map[*yaml.Node]extent{}, maxBytes}
	_, err := e.measure(root)
	return err
}

func (e expansion) measure(node *yaml.Node) (extent, *Error) {
	if node.Kind == yaml.AliasNode {
		size, complete := e.anchors[node.Alias]
		if !complete {
			return size, refuse(node.Line, "an alias inside its own anchor nests too deeply")
		}
		return size, nil
	}
	size := extent{nodes: 1, bytes: len(node.Value)}
	if node.Style&yaml.TaggedStyle != 0 {
		size.bytes += len(node.Tag)
	}
	for _, child := range node.Content {
		part, err := e.measure(child)
		if err != nil {
			return size, err
		}
		size = extent{size.nodes + part.nodes, size.bytes + part.bytes, max(size.depth, part.depth+1)}
		switch {
		case size.nodes > maxExpandedNodes:
			return size, refuse(child.Line, "the file, with its aliases expanded, has more than %d names and values", maxExpandedNodes)
		case size.bytes > e.maxBytes:
			return size, refuse(child.Line, "the file, with its aliases expanded, is larger than %d MiB", e.maxBytes>>20)
		case size.depth > maxDepth:
			return size, refuse(child.Line, "the file, with its aliases expanded, nests too deeply")
		}
	}
	if node.Anchor != "" {
		e.anchors[node] = size
	}
	return size, nil
}
