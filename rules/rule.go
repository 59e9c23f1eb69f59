package rules

import (
	"github.com/ration-limiter/ration/internal/ruleset/compiled"
)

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

	body compiled.Body[Limit]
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
	if r.body.Head.Envoy != nil {
		switch marks := compiled.CarriedMarks(key); {
		case marks > 1:
			key = key[len(compiled.CarriedMark):]
		case marks == 1:
			if match, ok := r.matchCarried(key); ok {
				return match
			}
		}
	}
	if r.body.Overrides.Count() == 0 {
		return Match{Limit: &r.Limit}
	}
	o, exact := r.body.Overrides.Match(key)
	if o == nil {
		return Match{Limit: &r.Limit}
	}
	return Match{Limit: &o.Value, Override: o.Key, Exact: exact}
}
