package rules

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	// MaxDescriptorDepth is the most entries in a rule's descriptor.
	MaxDescriptorDepth = 32
	// MaxReplaces is the most rules that one rule replaces.
	MaxReplaces = 1000
)

// EnvoySpec makes a rule answer for one of Envoy's descriptors.
type EnvoySpec struct {
	Domain string `json:"domain" yaml:"domain"`
	// Descriptor is the path to match. A rule without one counts the
	// descriptors of its domain that carry their own limit.
	Descriptor []EntrySpec `json:"descriptor,omitempty" yaml:"descriptor,omitempty"`
	// Replaces names rules that do not apply to a request that this one matches.
	Replaces []string `json:"replaces,omitempty" yaml:"replaces,omitempty,flow"`
}

// EntrySpec matches one entry of a descriptor.
type EntrySpec struct {
	Key string `json:"key" yaml:"key"`
	// Value is exact, or a pattern with *, or empty for any value.
	Value string `json:"value,omitempty" yaml:"value,omitempty"`
	// ShareThreshold gives all values that match the pattern one bucket.
	ShareThreshold bool `json:"share_threshold,omitempty" yaml:"share_threshold,omitempty"`
	// Order ranks patterns that overlap: the lowest wins, then the longest.
	Order Count `json:"order,omitempty" yaml:"order,omitempty"`
}

func (e *EnvoySpec) clone() *EnvoySpec {
	if e == nil {
		return nil
	}
	return &EnvoySpec{Domain: e.Domain, Descriptor: slices.Clone(e.Descriptor), Replaces: slices.Clone(e.Replaces)}
}

func compileEnvoy(spec *EnvoySpec, rule *Rule) (*EnvoySpec, *Error) {
	const field = "envoy"
	switch {
	case rule.Limit.Kind == Concurrency:
		return nil, mistake(field, "Envoy never releases a permit, so it cannot use a concurrency rule")
	case len(spec.Descriptor) == 0 && rule.Limit.Kind == Quota:
		return nil, mistake(field, "a quota needs a descriptor")
	case len(spec.Descriptor) > MaxDescriptorDepth:
		return nil, mistake(field, "the descriptor has more than %d entries", MaxDescriptorDepth)
	case len(spec.Replaces) > MaxReplaces:
		return nil, mistake(field, "replaces more than %d rules", MaxReplaces)
	case slices.Contains(spec.Replaces, rule.Name):
		return nil, mistake(field, "a rule cannot replace itself")
	}
	if err := checkName("envoy.domain", spec.Domain); err != nil {
		return nil, err
	}
	spec = spec.clone()
	for _, name := range spec.Replaces {
		if err := checkName("envoy.replaces", name); err != nil {
			return nil, err
		}
	}
	slices.Sort(spec.Replaces)
	spec.Replaces = slices.Compact(spec.Replaces)
	for i := range spec.Descriptor {
		if err := spec.Descriptor[i].normalize(); err != nil {
			return nil, err
		}
	}
	return spec, nil
}

func (e *EntrySpec) normalize() *Error {
	const field = "envoy.descriptor"
	switch {
	case e.Key == "":
		return mistake(field, "an entry has no key")
	case len(e.Key) > MaxKeyBytes || len(e.Value) > MaxKeyBytes:
		return mistake(field, "entry %s: the key or value is longer than %d bytes", quote(e.Key), MaxKeyBytes)
	case !utf8.ValidString(e.Key) || !utf8.ValidString(e.Value):
		return mistake(field, "entry %s is not UTF-8", quote(e.Key))
	case !isPattern(e.Value) && (e.ShareThreshold || e.Order != ""):
		return mistake(field, "entry %s: share_threshold and order need a value with *", quote(e.Key))
	case e.Order == "":
		return nil
	}
	order, err := e.Order.within(field, 0, MaxTokens)
	if e.Order = ""; order != 0 {
		e.Order = CountOf(order)
	}
	return err
}

// descriptorNode is a place in a domain's tree. One without a rule still
// matches, and so hides its less specific siblings.
type descriptorNode struct {
	rule     *Rule
	order    int64
	children map[string]*descriptorBranch // by entry key
}

// descriptorBranch holds the children of a node that share an entry key.
type descriptorBranch struct {
	byValue   map[string]*descriptorNode // as written: exact, pattern or ""
	wildcards []*descriptorNode
	index     patternIndex
}

func indexDescriptors(sorted []*Rule) (map[string]*descriptorNode, *Error) {
	domains := make(map[string]*descriptorNode)
	for _, rule := range sorted {
		spec := rule.head.Envoy
		if spec == nil {
			continue
		}
		if domains[spec.Domain] == nil {
			domains[spec.Domain] = &descriptorNode{}
		}
		node := domains[spec.Domain]
		for _, entry := range spec.Descriptor {
			node = node.grow(entry)
		}
		if node.rule != nil {
			return nil, mistake("envoy", "rule %s has the same domain and descriptor", quote(node.rule.Name)).inRule(rule.Name)
		}
		node.rule = rule
	}
	for _, root := range domains {
		root.indexWildcards()
	}
	return domains, nil
}

func (n *descriptorNode) grow(entry EntrySpec) *descriptorNode {
	if n.children == nil {
		n.children = make(map[string]*descriptorBranch)
	}
	branch := n.children[entry.Key]
	if branch == nil {
		branch = &descriptorBranch{byValue: make(map[string]*descriptorNode)}
		n.children[entry.Key] = branch
	}
	order, _ := entry.Order.parse() // left out is 0
	child := branch.byValue[entry.Value]
	if child == nil {
		child = &descriptorNode{order: order}
		branch.byValue[entry.Value] = child
	}
	child.order = min(child.order, order)
	return child
}

func (n *descriptorNode) indexWildcards() {
	for _, branch := range n.children {
		patterns := slices.DeleteFunc(slices.Collect(maps.Keys(branch.byValue)), func(v string) bool { return !isPattern(v) })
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

// find follows entries down the tree, never turning back, to a rule or nil.
func (n *descriptorNode) find(entries []Entry) *Rule {
	for _, entry := range entries {
		branch := n.children[entry.Key]
		if branch == nil {
			return nil
		}
		if n = branch.match(entry.Value); n == nil {
			return nil
		}
	}
	return n.rule
}

func (b *descriptorBranch) match(value string) *descriptorNode {
	if node := b.byValue[value]; node != nil && value != "" {
		return node
	}
	if i, ok := b.index.first(value); ok {
		return b.wildcards[i]
	}
	return b.byValue[""]
}
