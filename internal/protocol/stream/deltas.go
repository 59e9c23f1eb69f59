package stream

import (
	"strings"
	"sync"

	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/rules"
)

// deltas does the work of a rule change once for all the agents that need the
// same bytes. It remembers only what concerns the newest rules.
type deltas struct {
	mu      sync.Mutex
	all     *rules.Set
	views   map[string]*rules.Set
	encoded map[change][]byte
}

type change struct{ from, to uint64 }

// visible returns the rules that a token with these prefixes sees.
func (d *deltas) visible(all *rules.Set, prefixes []string) *rules.Set {
	d.mu.Lock()
	defer d.mu.Unlock()
	if all != d.all {
		d.all, d.views, d.encoded = all, map[string]*rules.Set{}, map[change][]byte{}
	}
	scope := strings.Join(prefixes, " ")
	if d.views[scope] == nil {
		d.views[scope] = ruleset.WithPrefix(all, prefixes...)
	}
	return d.views[scope]
}

// between returns the marshalled delta from one set, or nil, to another that
// came from visible.
func (d *deltas) between(from, to *rules.Set) (delta []byte, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key := change{ruleset.Digest(from), ruleset.Digest(to)}
	if d.encoded[key] == nil {
		d.encoded[key], err = ruleset.Diff(from, to).MarshalBinary()
	}
	return d.encoded[key], err
}
