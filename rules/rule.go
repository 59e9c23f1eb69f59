package rules

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
)

// MaxPatterns is the most overrides of one rule that may be patterns.
const MaxPatterns = 10_000

// Rule is a compiled rule. Its fields are for reading only.
type Rule struct {
	Name string
	// Limit applies to every key that no override matches.
	Limit    Limit
	Mode     Mode
	OnOutage OnOutage
	// Shadow rules count and report, but admit.
	Shadow bool
	// MaxKeys caps the keys that have a bucket of their own at one time.
	MaxKeys int

	head     Spec // canonical, without overrides
	headHash uint64
	headSize int

	exact    map[string]override
	exactSum uint64 // of the exact overrides' hashes, so that order is no part of it
	patterns []override
	index    patternIndex
	size     int // of the overrides, roughly as they are written

	digest uint64
}

type override struct {
	*writtenLimit // shared by the overrides that were compiled together
	key           string
	expires       time.Time
}

// Match says which limit applies to a key, and why.
type Match struct {
	Limit *Limit
	// Override is the key or pattern that matched. It is empty for the rule's
	// own limit, and for an override of the empty key, which sets Exact.
	Override string
	// Exact is set when an override names this very key.
	Exact bool
}

// Match returns the limit of a key: its exact override, else the first pattern
// that matches, else the rule's own. It allocates only for the key of an Envoy
// descriptor that carries its own limit.
func (r *Rule) Match(key string) Match {
	if r.head.Envoy != nil && strings.HasPrefix(key, carriedMark) {
		if match, ok := r.matchCarried(key); ok {
			return match
		}
	}
	if o, ok := r.exact[key]; ok {
		return Match{Limit: &o.limit, Override: o.key, Exact: true}
	}
	if i, ok := r.index.first(key); ok {
		return Match{Limit: &r.patterns[i].limit, Override: r.patterns[i].key}
	}
	return Match{Limit: &r.Limit}
}

// Digest identifies the rule's content, overrides included.
func (r *Rule) Digest() uint64 { return r.digest }

// Head returns the rule in its canonical spelling, without its overrides.
func (r *Rule) Head() Spec {
	head := r.head
	head.Envoy = head.Envoy.clone()
	return head
}

// Spec returns the whole rule in its canonical spelling: defaults are left
// out, and exact overrides come first, in key order.
func (r *Rule) Spec() Spec {
	spec := r.Head()
	for _, key := range slices.Sorted(maps.Keys(r.exact)) {
		spec.Overrides = append(spec.Overrides, r.exact[key].written())
	}
	spec.Overrides = append(spec.Overrides, writtenOverrides(r.patterns)...)
	return spec
}

// OverrideCount returns the number of overrides, exact and pattern.
func (r *Rule) OverrideCount() int { return len(r.exact) + len(r.patterns) }

// Override returns the override that is written with this key or pattern.
func (r *Rule) Override(key string) (OverrideSpec, bool) {
	if o, ok := r.exact[key]; ok {
		return o.written(), true
	}
	if isPattern(key) {
		if i := slices.IndexFunc(r.patterns, func(o override) bool { return o.key == key }); i >= 0 {
			return r.patterns[i].written(), true
		}
	}
	return OverrideSpec{}, false
}

// Patterns returns the keys of the overrides that are patterns, in order.
func (r *Rule) Patterns() []string {
	keys := make([]string, len(r.patterns))
	for i, o := range r.patterns {
		keys[i] = o.key
	}
	return keys
}

// Expiring returns the overrides that have an expiry time, in no order.
func (r *Rule) Expiring() []OverrideSpec {
	var expiring []OverrideSpec
	keep := func(o override) {
		if !o.expires.IsZero() {
			expiring = append(expiring, o.written())
		}
	}
	for _, o := range r.exact {
		keep(o)
	}
	for _, o := range r.patterns {
		keep(o)
	}
	return expiring
}

// WithOverrides returns a copy of the rule without the overrides in remove and
// with those in put. A pattern that is replaced keeps its place; new patterns
// go first, in the order given, so that they take effect.
func (r *Rule) WithOverrides(put []OverrideSpec, remove []string) (*Rule, error) {
	rule, err := r.withOverrides(put, remove)
	if err != nil {
		return nil, err
	}
	return rule, nil
}

func (r *Rule) withOverrides(put []OverrideSpec, remove []string) (*Rule, *Error) {
	compiled, err := r.compileOverrides(put)
	if err != nil {
		return nil, err
	}
	next := *r
	next.exact = maps.Clone(r.exact)
	if next.exact == nil && len(put) > 0 {
		next.exact = make(map[string]override, len(put))
	}
	patterns := make(map[string]override, len(r.patterns))
	for _, o := range r.patterns {
		patterns[o.key] = o
	}
	for _, key := range remove {
		next.removeExact(key)
		delete(patterns, key)
	}
	var order []override
	for _, o := range compiled {
		if !isPattern(o.key) {
			next.putExact(o)
			continue
		}
		if _, replaced := patterns[o.key]; !replaced {
			order = append(order, o)
		}
		patterns[o.key] = o
	}
	var ordered []override
	for _, place := range slices.Concat(order, r.patterns) {
		if o, ok := patterns[place.key]; ok {
			ordered = append(ordered, o)
			delete(patterns, o.key)
		}
	}
	if err := next.setPatterns(ordered); err != nil {
		return nil, err
	}
	return &next, nil
}

func (r *Rule) compileOverrides(specs []OverrideSpec) ([]override, *Error) {
	compiled := make([]override, len(specs))
	limits := make(map[LimitSpec]*writtenLimit)
	for i, spec := range specs {
		limit, err := limits[spec.LimitSpec], spec.check()
		if limit == nil && err == nil {
			limit, err = r.compileOverrideLimit(spec.LimitSpec)
			limits[spec.LimitSpec] = limit
		}
		if err != nil {
			return nil, err.inOverride(spec.Key).inRule(r.Name)
		}
		compiled[i] = override{limit, spec.Key, spec.Expires.UTC()}
	}
	return compiled, nil
}

func (o OverrideSpec) check() *Error {
	switch year := o.Expires.UTC().Year(); {
	case len(o.Key) > MaxKeyBytes:
		return mistake("key", "is longer than %d bytes", MaxKeyBytes)
	case !utf8.ValidString(o.Key):
		return mistake("key", "is not UTF-8")
	case !o.Expires.IsZero() && (year < 1970 || year > 2200):
		return mistake("expires", "is not between the years 1970 and 2200")
	}
	return nil
}

func (r *Rule) putExact(o override) {
	r.removeExact(o.key)
	r.exact[o.key] = o
	r.exactSum += o.hash()
	r.size += o.size()
}

func (r *Rule) removeExact(key string) {
	if o, ok := r.exact[key]; ok {
		delete(r.exact, key)
		r.exactSum -= o.hash()
		r.size -= o.size()
	}
}

// setPatterns is the last step of making a rule: it also computes the digest.
func (r *Rule) setPatterns(patterns []override) *Error {
	if len(patterns) > MaxPatterns {
		return mistake("overrides", "%d are patterns; the most is %d", len(patterns), MaxPatterns).inRule(r.Name)
	}
	for _, o := range r.patterns {
		r.size -= o.size()
	}
	hashes := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.headHash), r.exactSum)
	for _, o := range patterns {
		hashes = binary.BigEndian.AppendUint64(hashes, o.hash())
		r.size += o.size()
	}
	r.patterns, r.digest = patterns, xxhash.Sum64(hashes)
	r.index = indexPatterns(r.Patterns())
	return nil
}

func (r *Rule) hashHead() {
	text, _ := json.Marshal(r.head) // a head holds only strings, booleans and counts
	r.headHash, r.headSize = xxhash.Sum64(text), len(text)
}

func (o override) written() OverrideSpec {
	return OverrideSpec{Key: o.key, LimitSpec: o.spec, Expires: o.expires}
}

func writtenOverrides(overrides []override) []OverrideSpec {
	var specs []OverrideSpec
	for _, o := range overrides {
		specs = append(specs, o.written())
	}
	return specs
}

func (o override) equal(other override) bool {
	return o.key == other.key && o.expires.Equal(other.expires) &&
		(o.writtenLimit == other.writtenLimit || o.spec == other.spec)
}

func (o override) hash() uint64 {
	var buffer [256]byte
	text := buffer[:0]
	if !o.expires.IsZero() {
		text = o.expires.AppendFormat(text, time.RFC3339Nano)
	}
	s := &o.spec
	for _, part := range [...]string{s.Limit, string(s.Burst), s.Quota, s.Timezone, string(s.Concurrency), s.TargetLatency, o.key} {
		text = append(append(text, 0), part...)
	}
	return xxhash.Sum64(text)
}

func (o override) size() int {
	const usualFields = 64
	return len(o.key) + usualFields
}
