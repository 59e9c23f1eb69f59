// Package compiled holds the unexported parts of a rules.Rule and a rules.Set,
// so that package ruleset can work on them and users do not see them.
//
// Package rules imports this one, so its types appear here as the parameters
// S (Set), R (Rule) and L (Limit).
package compiled

import (
	"encoding/binary"
	"encoding/json"

	"github.com/cespare/xxhash/v2"

	"github.com/ration-limiter/ration/internal/rulespec"
)

// Body is a rule as it is written, in its canonical spelling.
type Body[L any] struct {
	// Head is the rule without its overrides.
	Head      rulespec.Rule
	Overrides Overrides[L]
	// Digest identifies both. Stored changes name rules by it, so the way in
	// which it is computed is part of the stored format.
	Digest uint64

	headHash uint64
	headSize int
}

// HashHead must follow a change of Head, and With must follow it.
func (b *Body[L]) HashHead() {
	text, _ := json.Marshal(b.Head) // a head holds only strings, booleans and counts
	b.headHash, b.headSize = xxhash.Sum64(text), len(text)
}

// With returns the body with its overrides edited as by Overrides.With.
func (b *Body[L]) With(put []*Override[L], remove []string) Body[L] {
	next := *b
	next.Overrides = b.Overrides.With(put, remove)
	hashes := binary.BigEndian.AppendUint64(nil, b.headHash)
	hashes = binary.BigEndian.AppendUint64(hashes, next.Overrides.exact.hash)
	next.Digest = xxhash.Sum64(append(hashes, next.Overrides.patterns.hashes...))
	return next
}

// Size is roughly how many bytes the rule takes in a file.
func (b *Body[L]) Size() int { return b.headSize + b.Overrides.exact.size + b.Overrides.patterns.size }

// Summary is what a set knows of its rules as a whole.
type Summary[R any] struct {
	// Sorted holds them in name order.
	Sorted    []*R
	Digest    uint64
	Overrides int
	Domains   Domains
}

// Access is the unexported functions of package rules that package ruleset
// calls. A nil rule has an empty Body, and a nil set an empty Summary.
type Access[S, R, L any] struct {
	Compile       func(rulespec.Rule) (*R, error)
	WithOverrides func(rule *R, put []rulespec.Override, remove []string) (*R, error)
	With          func(set *S, put []*R, remove []string) (*S, error)
	Body          func(*R) *Body[L]
	Summary       func(*S) Summary[R]
}

var lent any // an Access, whose type arguments this package cannot name

// Lend is called once, when package rules is initialised.
func Lend[S, R, L any](access Access[S, R, L]) { lent = access }

// Borrow returns what package rules has lent.
func Borrow[S, R, L any]() Access[S, R, L] {
	access, _ := lent.(Access[S, R, L])
	return access
}
