package ledger

import (
	"slices"
	"time"

	"github.com/ration-limiter/ration/internal/protocol"
	"github.com/ration-limiter/ration/internal/tokens"
	"github.com/ration-limiter/ration/rules"
)

// A key remembers its waste for as long as a report may take to come, and in at
// most maxWasted periods. Forgetting errs towards refusing.
const (
	wasteSpan = 2 * time.Second
	maxWasted = 2 * protocol.MaxSpends
)

// waste lists when a shared key's pool was full, oldest first. The pool hears of
// a share's spending up to an interval late, and meanwhile loses refill that one
// central bucket would have kept. That refill pays for the spending, so a surge
// loses nothing to the delay.
type waste []period

// period has a Bucket's resolution.
type period struct{ from, to time.Duration }

func (w *waste) add(from, to time.Duration) {
	from, to = from.Truncate(time.Microsecond), to.Truncate(time.Microsecond)
	switch last := len(*w) - 1; {
	case from >= to:
	case last >= 0 && (*w)[last].to == from:
		(*w)[last].to = to
	default:
		if len(*w) == cap(*w) {
			*w = slices.DeleteFunc(*w, func(p period) bool { return to-p.to > wasteSpan })
		}
		*w = append(*w, period{from, to})
		w.trim()
	}
}

func (w *waste) trim() {
	if len(*w) > maxWasted {
		*w = slices.Delete(*w, 0, len(*w)-maxWasted*3/4)
	}
}

// absorb pays for tokens that were spent by the given time with the first refill
// that was wasted after it, and returns how many that covers. Refill pays once.
func (w *waste) absorb(at time.Duration, amount int64, rate rules.Rate) (paid int64) {
	at = at.Truncate(time.Microsecond)
	first, wasted := len(*w), time.Duration(0)
	for ; first > 0 && (*w)[first-1].to > at; first-- {
		wasted += (*w)[first-1].to - max((*w)[first-1].from, at)
	}
	if paid = min(amount, tokens.Refilled(rate, wasted)); paid == 0 || wasted == 0 {
		return 0
	}
	if p := (*w)[first]; p.from < at {
		*w = slices.Insert(*w, first, period{p.from, at})
		first++
		(*w)[first].from = at
	}
	var empty tokens.Bucket
	end := first
	for owed := empty.Until(paid, rate); owed > 0; {
		p := &(*w)[end]
		taken := min(owed, p.to-p.from)
		if owed, p.from = owed-taken, p.from+taken; p.from == p.to {
			end++
		}
	}
	*w = slices.Delete(*w, first, end)
	w.trim()
	return paid
}
