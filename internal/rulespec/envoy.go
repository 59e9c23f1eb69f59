package rulespec

import "slices"

// Envoy makes a rule answer for one of Envoy's descriptors.
type Envoy struct {
	Domain string `json:"domain" yaml:"domain"`
	// Descriptor is the path to match. A rule without one counts the
	// descriptors of its domain that carry their own limit.
	Descriptor []Entry `json:"descriptor,omitempty" yaml:"descriptor,omitempty"`
	// Replaces names rules that do not apply to a request that this one matches.
	Replaces []string `json:"replaces,omitempty" yaml:"replaces,omitempty,flow"`
}

// Entry matches one entry of a descriptor.
type Entry struct {
	Key string `json:"key" yaml:"key"`
	// Value is exact, or a pattern with *, or empty for any value.
	Value string `json:"value,omitempty" yaml:"value,omitempty"`
	// ShareThreshold gives all values that match the pattern one bucket.
	ShareThreshold bool `json:"share_threshold,omitempty" yaml:"share_threshold,omitempty"`
	// Order ranks patterns that overlap: the lowest wins, then the longest.
	Order Count `json:"order,omitempty" yaml:"order,omitempty"`
}

// Clone returns a copy that shares nothing, or nil for nil.
func (e *Envoy) Clone() *Envoy {
	if e == nil {
		return nil
	}
	return &Envoy{Domain: e.Domain, Descriptor: slices.Clone(e.Descriptor), Replaces: slices.Clone(e.Replaces)}
}
