package admin

import "github.com/ration-limiter/ration/internal/ledger"

// Lately counts a whole rule's admitted tokens over the last 10 to 20 seconds.
type Lately struct {
	// Local were spent without an ask, and Asked were admitted by the leader.
	Local int64 `json:"local"`
	Asked int64 `json:"asked"`
}

// Allowances describes what a rule's subscribers may spend of every open key without asking.
type Allowances struct {
	// State is "granted", or why there are none.
	State string `json:"state"`
	// Subscribers want one for Processes, whose usual call costs up to Cost.
	Subscribers int   `json:"subscribers"`
	Processes   int64 `json:"processes"`
	Cost        int64 `json:"cost"`
	// Served of the subscribers have one, of from Smallest to Largest tokens.
	Served   int   `json:"served"`
	Smallest int64 `json:"smallest"`
	Largest  int64 `json:"largest"`
	// Ceiling is the most that they may come to in all.
	Ceiling    int64 `json:"ceiling"`
	ClosedKeys int   `json:"closed_keys"`
	// RestMillis is how much longer the state is "resting".
	RestMillis int64 `json:"rest_ms"`
}

func allowancesOf(s ledger.AllowanceStatus) Allowances {
	return Allowances{
		State: string(s.State), Subscribers: s.Subscribers, Processes: s.Callers, Cost: s.Cost,
		Served: s.Served, Smallest: s.Smallest, Largest: s.Largest,
		Ceiling: s.Ceiling, ClosedKeys: s.ClosedKeys, RestMillis: s.Rest.Milliseconds(),
	}
}
