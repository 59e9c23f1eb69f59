package protocol

import "github.com/ration-limiter/ration/rules"

// MaxSubscriptions is the most rules for which one agent has an allowance.
const MaxSubscriptions = 256

// Subscription is what an agent says of its allowance for a rule. It follows the
// report's draws.
type Subscription struct {
	Rule string
	// Callers is how many processes want an allowance, and Cost that of their usual call.
	Callers, Cost int64
	// Serial is the last notice of this stream that the agent has carried out. It has
	// reported all that it spent before then.
	Serial uint64
	// Held is the most that it may spend of any one key, or have spent unreported.
	Held int64
	// Lost of that was with a process that died.
	Lost int64
}

func (s Subscription) invalid() bool {
	return !within(MaxAgents, s.Callers) || !within(rules.MaxTokens, s.Cost, s.Held, s.Lost)
}

// ConcernsAllowances reports whether the report has draws or subscriptions.
func (r *Report) ConcernsAllowances() bool { return len(r.Draws)+len(r.Subscriptions) > 0 }

// Notice changes a subscriber's allowance, or tells it of one key.
type Notice struct {
	// Key has no name in a Resize.
	Key    Key
	Change Change
	// Serial is zero unless the notice must be confirmed.
	Serial uint64
	Tokens int64
}

// Change is what a Notice does.
type Change uint8

const (
	// Resize makes the allowance Tokens. At zero it has ended, and no key is closed any more.
	Resize Change = iota
	// Close takes a key out of the allowance.
	Close
	// Reopen undoes Close. The key's level is Tokens.
	Reopen
	// Hint says that a key's level has fallen to Tokens.
	Hint
)
