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
	// Local of Admitted were spent without an ask.
	Local int64
}

func (t *Totals) add(other Totals) {
	t.Admitted = tokens.Add(t.Admitted, other.Admitted)
	t.Refused = tokens.Add(t.Refused, other.Refused)
	t.Hashed += other.Hashed
	t.Local = tokens.Add(t.Local, other.Local)
}

// partTotals is one shard's counts for a rule.
type partTotals struct {
	Totals
	recent recentLocality
}

func (p *partTotals) add(now time.Duration, admitted Locality, refused int64) {
	p.Totals.add(Totals{Admitted: tokens.Add(admitted.Local, admitted.Asked), Refused: refused, Local: admitted.Local})
	p.recent.advance(now)
	p.recent.present = p.recent.present.plus(admitted)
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

// tally counts what was admitted without an ask, and what was refused.
func (a *account) tally(now time.Duration, admitted, refused int64) {
	a.addActivity(now, admitted, refused)
	a.table.parts[a.shard].totals.add(now, Locality{Local: admitted}, refused)
}

// tallyAsk counts what the leader has admitted.
func (a *account) tallyAsk(now time.Duration, admitted int64) {
	a.addActivity(now, admitted, 0)
	a.table.parts[a.shard].totals.add(now, Locality{Asked: admitted}, 0)
}

func (a *account) addActivity(now time.Duration, admitted, refused int64) {
	r := a.recent.at(now)
	a.recent = activity{tokens.Add(r.admitted, admitted), tokens.Add(r.refused, refused), r.second}
}
