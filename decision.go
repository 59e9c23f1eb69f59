package ration

import "time"

// MaxChecks is the most checks in one AllowAll.
const MaxChecks = 16

// Check is one limit of an AllowAll. A cost of zero spends nothing, but still
// needs a token to be there.
type Check struct {
	Rule string
	Key  string
	Cost int64
}

// Decision is the answer to a call.
type Decision struct {
	Allowed bool
	// Outage is set when the decision is not the limit's own: the rule's outage policy
	// made it, or a leader that could not reach every agent or etcd.
	Outage bool
	// Shadowed is set when a shadow rule admitted what it would have refused.
	Shadowed bool
	// Remaining is what the whole fleet has left, as of at most an interval ago, or a
	// second if a refusal is repeated. A refusal leaves out tokens that are out of reach.
	// For a key that is well within its limit it may be a twentieth of the burst too high.
	Remaining int64
	// RetryAfter is how long a refused call should wait. It saturates at the
	// longest Duration when the limit will never admit the call.
	RetryAfter time.Duration
	// Rule is the rule that refused or, if none did, the one with the least left.
	Rule string
}
