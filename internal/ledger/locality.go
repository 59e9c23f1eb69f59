package ledger

import (
	"time"

	"github.com/ration-limiter/ration/internal/tokens"
)

// localityWindow is long enough for a quiet rule to have calls in it, and short enough to show a change soon.
const localityWindow = 10 * time.Second

// Locality counts a rule's admitted tokens by who decided.
type Locality struct {
	// Local were spent from allowances, shares and overdrafts. Asked were admitted by the leader.
	Local, Asked int64
}

func (c Locality) plus(other Locality) Locality {
	return Locality{tokens.Add(c.Local, other.Local), tokens.Add(c.Asked, other.Asked)}
}

// recentLocality has the present window's counts, and those of the one before.
type recentLocality struct {
	window        int64
	present, last Locality
}

func (r *recentLocality) advance(now time.Duration) {
	switch window := int64(now / localityWindow); {
	case window == r.window+1:
		*r = recentLocality{window: window, last: r.present}
	case window > r.window:
		*r = recentLocality{window: window}
	}
}

// Lately returns a rule's counts over the last 10 to 20 seconds.
func (l *Ledger) Lately(now time.Duration, rule string) (sum Locality) {
	t := l.rulebook.Load().tables[rule]
	if t == nil {
		return sum
	}
	l.eachShard(func(s *shard) {
		recent := t.parts[s.index].totals.recent
		recent.advance(now)
		sum = sum.plus(recent.present).plus(recent.last)
	})
	return sum
}
