package verbs

import (
	"github.com/ration-limiter/ration/internal/agent/core"
	"github.com/ration-limiter/ration/internal/ruleset"
	"github.com/ration-limiter/ration/internal/ruleset/compiled"
)

// WithStoredKeys returns the same agent for Envoy's door, whose keys are in
// their stored form already and so may carry a limit.
func (a *Agent) WithStoredKeys() *Agent {
	door := New(a.Driver, a.log)
	door.keysAreStored = true
	return door
}

// stored returns the form in which the fleet knows a caller's key. Each verb
// calls it once, before it looks the key up. A key that holds permits is always
// stored as it is, since Envoy has no concurrency rules.
func (a *Agent) stored(t *core.Table, key string) string {
	if !marked(key) || a.keysAreStored {
		return key
	}
	return ruleset.TextKey(t.Rule(), key)
}

// marked is small enough to inline, and so spares the fast paths the call of stored.
func marked(key string) bool { return key != "" && key[0] == compiled.CarriedMark[0] }
