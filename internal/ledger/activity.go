package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
)

// Totals counts a rule's tokens since the term began.
type Totals struct {
	Admitted, Refused int64
	// Hashed counts the uses of hashed buckets, by keys that found no room.
	Hashed int64
}

// activity is a key's recent cost. Each second counts half as much as the next.
type activity struct {
	admitted, refused int64
	second            int64
}

func (r activity) at(now time.Duration) activity {
	second := int64(now / time.Second)
	age := min(max(second-r.second, 0), 63)
	return activity{r.admitted >> age, r.refused >> age, max(second, r.second)}
}

func (a *account) tally(now time.Duration, admitted, refused int64) {
	r := a.recent.at(now)
	a.recent = activity{tokens.Add(r.admitted, admitted), tokens.Add(r.refused, refused), r.second}
	totals := &a.table.parts[a.shard].totals
	totals.Admitted, totals.Refused = tokens.Add(totals.Admitted, admitted), tokens.Add(totals.Refused, refused)
}
