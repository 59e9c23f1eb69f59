package compiled

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ration-limiter/ration/internal/rulespec"
)

// The marks in the key of an Envoy descriptor.
const (
	// KeySeparator joins the values that the descriptor's rule leaves open.
	KeySeparator = '|'
	// CarriedMark starts a key whose first part is the descriptor's own limit.
	CarriedMark = "@"
)

// CarriedMarks counts the marks at the start of a key, if what follows them looks
// like a rate. One mark is a descriptor's own limit. Text that looks like that is
// stored with one mark more than it has.
func CarriedMarks(key string) int {
	rest := strings.TrimLeft(key, CarriedMark)
	if len(rest) == len(key) {
		return 0
	}
	afterCount := strings.TrimLeft(rest, "0123456789")
	if len(afterCount) == len(rest) || !strings.HasPrefix(afterCount, "/") {
		return 0
	}
	return len(key) - len(rest)
}

// Entry is one key and value of an Envoy descriptor.
type Entry struct{ Key, Value string }

// Domains holds the tree of descriptors of each Envoy domain.
type Domains map[string]*Node

// Node is a place in a domain's tree. One without a rule still matches, and so
// hides its less specific siblings.
type Node struct {
	// Rule names the rule whose descriptor ends here, or is empty.
	Rule     string
	order    int64
	children map[string]*descriptorBranch // by entry key
}

// descriptorBranch holds the children of a node that share an entry key.
type descriptorBranch struct {
	byValue   map[string]*Node // as written: exact, pattern or ""
	wildcards []*Node
	index     patternIndex
}

// Add gives a rule its place, or returns the rule that already has it.
func (d Domains) Add(rule string, spec *rulespec.Envoy) (rival string) {
	if d[spec.Domain] == nil {
		d[spec.Domain] = &Node{}
	}
	node := d[spec.Domain]
	for _, entry := range spec.Descriptor {
		node = node.grow(entry)
	}
	if node.Rule != "" {
		return node.Rule
	}
	node.Rule = rule
	return ""
}

// Index prepares the trees for Find, after the last Add.
func (d Domains) Index() {
	for _, root := range d {
		root.indexWildcards()
	}
}

func (n *Node) grow(entry rulespec.Entry) *Node {
	if n.children == nil {
		n.children = make(map[string]*descriptorBranch)
	}
	branch := n.children[entry.Key]
	if branch == nil {
		branch = &descriptorBranch{byValue: make(map[string]*Node)}
		n.children[entry.Key] = branch
	}
	order, _ := entry.Order.Parse() // left out is 0
	child := branch.byValue[entry.Value]
	if child == nil {
		child = &Node{order: order}
		branch.byValue[entry.Value] = child
	}
	child.order = min(child.order, order)
	return child
}

func (n *Node) indexWildcards() {
	for _, branch := range n.children {
		patterns := slices.DeleteFunc(slices.Collect(maps.Keys(branch.byValue)), func(v string) bool { return !rulespec.IsPattern(v) })
		slices.SortFunc(patterns, func(a, b string) int {
			return cmp.Or(cmp.Compare(branch.byValue[a].order, branch.byValue[b].order), len(b)-len(a), strings.Compare(a, b))
		})
		branch.index = indexPatterns(patterns)
		for _, pattern := range patterns {
			branch.wildcards = append(branch.wildcards, branch.byValue[pattern])
		}
		for _, child := range branch.byValue {
			child.indexWildcards()
		}
	}
}

// Find follows entries down the tree, never turning back, to a rule's name or "".
func (n *Node) Find(entries []Entry) string {
	for _, entry := range entries {
		branch := n.children[entry.Key]
		if branch == nil {
			return ""
		}
		n = branch.match(entry.Value)
		if n == nil {
			return ""
		}
	}
	return n.Rule
}

func (b *descriptorBranch) match(value string) *Node {
	if node := b.byValue[value]; node != nil && value != "" {
		return node
	}
	if i, ok := b.index.first(value); ok {
		return b.wildcards[i]
	}
	return b.byValue[""]
}
